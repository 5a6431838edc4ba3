// The six RoI ops, forward and backward, with one thread for each output element.
//
// An op is a geometry (Align or Pool), which gives the samples of a bin along one axis, and a
// reduction (mean or maximum) over the two axes. Half types are computed in float and rounded once.
// Their gradients are therefore added up in a float buffer, which `convert` then rounds.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using Index = long long;

template <typename T> struct Arithmetic { using Type = float; };
template <> struct Arithmetic<double> { using Type = double; };
template <typename T> using Real = typename Arithmetic<T>::Type;

struct Problem {
  double scale;
  int rois;
  int roi_columns;  // 5 with a batch index first, or 4 for one image
  int channels, out_channels;
  int height, width;
  int bins_y, bins_x;
  int position_sensitive;
  int sampling_ratio, aligned;  // Align
  int inclusive_end;            // Pool
};

#define GRID_STRIDE_LOOP(i, count)                                          \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); \
       i += Index(gridDim.x) * blockDim.x)

// The cells that one sample reads along one axis. A sample off the map reads none.
template <typename A>
struct Taps {
  int first, count;
  A weights[2];
};

template <typename A>
struct Align {
  A start, step;
  int samples, side;

  __device__ Align(A low, A high, int bin, int bins, int side, const Problem& p) : side(side) {
    const A length = p.aligned ? high - low : max(high - low, A(1));
    const A size = length / bins;
    samples = p.sampling_ratio > 0 ? p.sampling_ratio : int(ceil(size));
    start = low - A(p.aligned ? 0.5 : 0) + bin * size;
    step = size / max(samples, 1);
  }

  __device__ Taps<A> operator[](int i) const {
    const A position = start + (i + A(0.5)) * step;
    if (!(position >= -1 && position <= side)) return {0, 0, {}};
    if (position <= 0) return {0, 1, {1}};
    if (position >= side - 1) return {side - 1, 1, {1}};
    const int cell = int(position);
    return {cell, 2, {1 - (position - cell), position - cell}};
  }
};

template <typename A>
struct Pool {
  int first, samples;

  // The edges are found in integers: a rounded length / bins would take one cell too many.
  __device__ Pool(A low, A high, int bin, int bins, int side, const Problem& p) {
    const Index start = llround(low), length = max(llround(high) - start + p.inclusive_end, 1ll);
    const auto clip = [=](Index cell) { return int(min(max(cell, 0ll), Index(side))); };
    first = clip(start + bin * length / bins);
    samples = clip(start + ((bin + 1) * length + bins - 1) / bins) - first;
  }

  __device__ Taps<A> operator[](int i) const { return {first + i, 1, {1}}; }
};

// One output element: its plane of the input, and its samples.
template <typename A, template <typename> class Geometry>
struct Bin {
  Index plane;
  int width;
  Geometry<A> y, x;

  template <typename R>
  __device__ static Bin at(Index index, const R* rois, const Problem& p) {
    const int bin_x = index % p.bins_x, bin_y = index / p.bins_x % p.bins_y;
    const Index bins = Index(p.bins_y) * p.bins_x;
    const Index channel = p.position_sensitive ? index % p.channels : index / bins % p.channels;
    const R* roi = rois + index / bins / p.out_channels * p.roi_columns;
    const Index image = p.roi_columns == 5 ? Index(A(*roi++)) : 0;
    const auto corner = [&](int i) { return A(roi[i]) * A(p.scale); };
    return {(image * p.channels + channel) * p.height * p.width, p.width,
            {corner(1), corner(3), bin_y, p.bins_y, p.height, p},
            {corner(0), corner(2), bin_x, p.bins_x, p.width, p}};
  }

  __device__ Index samples() const { return Index(y.samples) * x.samples; }

  // Calls visit(offset, weight) for each cell that sample (i, j) reads.
  template <typename Visit>
  __device__ void cells(int i, int j, Visit visit) const {
    const Taps<A> rows = y[i], columns = x[j];
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      const int row = tap / 2, column = tap % 2;
      if (row < rows.count && column < columns.count) {
        visit(plane + Index(rows.first + row) * width + columns.first + column,
              rows.weights[row] * columns.weights[column]);
      }
    }
  }

  template <typename T>
  __device__ A sample(const T* input, int i, int j) const {
    A value = 0;
    cells(i, j, [&](Index offset, A weight) { value += weight * A(input[offset]); });
    return value;
  }

  template <typename T>
  __device__ A mean(const T* input) const {
    A sum = 0;
    for (int i = 0; i < y.samples; ++i) {
      for (int j = 0; j < x.samples; ++j) sum += sample(input, i, j);
    }
    return sum / samples();
  }

  // The first largest sample and its place. The search starts from a sample, not from a constant.
  template <typename T>
  __device__ A largest(const T* input, int2& place) const {
    place = {0, 0};
    A best = sample(input, 0, 0);
    for (int i = 0; i < y.samples; ++i) {
      for (int j = 0; j < x.samples; ++j) {
        const A value = sample(input, i, j);
        if (value > best) best = value, place = {i, j};
      }
    }
    return best;
  }
};

__device__ inline Index outputs(const Problem& p) {
  return Index(p.rois) * p.out_channels * p.bins_y * p.bins_x;
}

template <typename T, typename R, template <typename> class Geometry, bool kMaximum>
__global__ void roi_forward(const Problem* problem, const T* x, const R* rois, T* y) {
  const Problem p = *problem;
  GRID_STRIDE_LOOP(index, outputs(p)) {
    const auto bin = Bin<Real<T>, Geometry>::at(index, rois, p);
    int2 place;
    Real<T> value = 0;
    if (bin.samples() > 0) value = kMaximum ? bin.largest(x, place) : bin.mean(x);
    y[index] = T(value);
  }
}

// Adds to grad_x, which `clear` must have cleared.
template <typename T, typename R, template <typename> class Geometry, bool kMaximum>
__global__ void roi_backward(const Problem* problem, const T* x, const R* rois, const T* grad_y,
                             Real<T>* grad_x) {
  using A = Real<T>;
  const Problem p = *problem;
  GRID_STRIDE_LOOP(index, outputs(p)) {
    const auto bin = Bin<A, Geometry>::at(index, rois, p);
    if (bin.samples() <= 0) continue;
    const A share = A(grad_y[index]) / (kMaximum ? 1 : bin.samples());
    const auto add = [&](Index offset, A weight) { atomicAdd(grad_x + offset, share * weight); };
    if (kMaximum) {
      int2 place;
      bin.largest(x, place);
      bin.cells(place.x, place.y, add);
    } else {
      for (int i = 0; i < bin.y.samples; ++i) {
        for (int j = 0; j < bin.x.samples; ++j) bin.cells(i, j, add);
      }
    }
  }
}

template <typename A>
__global__ void clear(Index count, A* values) {
  GRID_STRIDE_LOOP(index, count) values[index] = 0;
}

template <typename T>
__global__ void convert(Index count, const float* from, T* to) {
  GRID_STRIDE_LOOP(index, count) to[index] = T(from[index]);
}
