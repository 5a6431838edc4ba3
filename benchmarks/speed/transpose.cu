constexpr int kTile = 16;

__global__ void transpose(const float* x, float* y, int side) {
  __shared__ float tile[kTile][kTile + 1];
  const int row = blockIdx.y * kTile, column = blockIdx.x * kTile;
  tile[threadIdx.y][threadIdx.x] = x[(row + threadIdx.y) * side + column + threadIdx.x];
  __syncthreads();
  y[(column + threadIdx.y) * side + row + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
