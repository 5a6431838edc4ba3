// RoI max pooling. One thread computes one output element.

// Integer arithmetic: a bin edge computed in float lands on the wrong cell for some lengths.
__device__ void span(float low, float high, int bin, int bins, int side, int& first, int& stop) {
  int start = lroundf(low), length = max(int(lroundf(high)) - start + 1, 1);
  first = min(max(start + bin * length / bins, 0), side);
  stop = min(max(start + ((bin + 1) * length + bins - 1) / bins, 0), side);
}

// Writes each maximum, and the index in x where it stands, or -1 for an empty bin.
__global__ void roi_pool(int count, const float* x, const float* rois, float scale, int channels,
                         int height, int width, int bins_y, int bins_x, float* y, int* where) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float* roi = rois + 5 * (i / (bins_x * bins_y * channels));
  int top, bottom, left, right;
  int plane = int(roi[0]) * channels + i / (bins_x * bins_y) % channels;
  span(roi[2] * scale, roi[4] * scale, i / bins_x % bins_y, bins_y, height, top, bottom);
  span(roi[1] * scale, roi[3] * scale, i % bins_x, bins_x, width, left, right);
  int best = -1;
  for (int row = top; row < bottom; ++row) {
    for (int column = left; column < right; ++column) {
      int cell = (plane * height + row) * width + column;
      if (best < 0 || x[cell] > x[best]) best = cell;
    }
  }
  y[i] = best < 0 ? 0.f : x[best];
  where[i] = best;
}

__global__ void roi_pool_grad(int count, const float* grad_y, const int* where, float* grad_x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count && where[i] >= 0) atomicAdd(grad_x + where[i], grad_y[i]);
}
