// The index ops, forward and backward, with one thread for each output element.
//
// Ops that only copy take their elements as unsigned words, so four kernels serve every dtype.
// Gradients of half types are added up in a float buffer; `clear` and `convert` are in roi_ops.cu.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

using Index = long long;

template <typename T> struct Arithmetic { using Type = float; };
template <> struct Arithmetic<double> { using Type = double; };
template <typename T> using Real = typename Arithmetic<T>::Type;

#define GRID_STRIDE_LOOP(i, count)                                          \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); \
       i += Index(gridDim.x) * blockDim.x)

// What a value is compared as. Integers stay as they are: a double cannot tell large ones apart.
template <typename T> struct Comparable { using Type = T; };
template <> struct Comparable<__half> { using Type = float; };
template <> struct Comparable<__nv_bfloat16> { using Type = float; };
template <typename T> using Key = typename Comparable<T>::Type;

// Whether a is strictly more extreme than b. A NaN is more extreme than any number.
template <typename K>
__device__ bool beats(K a, K b, bool largest) {
  return a != a ? b == b : largest ? a > b : a < b;
}

// The windows along one axis.
struct Windows {
  Index side, kernel, stride, padding, dilation, size;
};

// Finds the first maximum of an output's window, and returns its offset in the plane. The search
// starts from a cell, not from a constant; a window with none gives -1 and leaves `best` alone.
template <typename T>
__device__ Index search(const T* plane, const Windows& y, const Windows& x, Index output, T& best) {
  const Index top = output / x.size % y.size * y.stride - y.padding;
  const Index left = output % x.size * x.stride - x.padding;
  Index found = -1;
  for (Index i = 0, row = top; i < y.kernel && row < y.side; ++i, row += y.dilation) {
    for (Index j = 0, column = left; j < x.kernel && column < x.side; ++j, column += x.dilation) {
      if (row < 0 || column < 0) continue;
      const T value = plane[row * x.side + column];
      if (found < 0 || beats(Key<T>(value), Key<T>(best), true)) {
        best = value, found = row * x.side + column;
      }
    }
  }
  return found;
}

template <typename T>
__global__ void max_pool(Index count, const Windows* axes, T lowest, const T* x, T* y,
                         Index* indices) {
  const Windows rows = axes[0], columns = axes[1];
  GRID_STRIDE_LOOP(index, count) {
    const Index plane = index / (rows.size * columns.size) * rows.side * columns.side;
    T best = lowest;
    indices[index] = search(x + plane, rows, columns, index, best);
    y[index] = best;
  }
}

// Adds to grad_x, which `clear` must have cleared.
template <typename T>
__global__ void max_pool_backward(Index count, const Windows* axes, const T* x, const T* grad_y,
                                  Real<T>* grad_x) {
  const Windows rows = axes[0], columns = axes[1];
  GRID_STRIDE_LOOP(index, count) {
    const Index plane = index / (rows.size * columns.size) * rows.side * columns.side;
    T best{};
    const Index cell = search(x + plane, rows, columns, index, best);
    if (cell >= 0) atomicAdd(grad_x + plane + cell, Real<T>(grad_y[index]));
  }
}

// x is (outer, length, inner), and indices is (outer, inner).
template <typename T>
__global__ void arg_extreme(Index count, Index length, Index inner, bool largest, bool last,
                            const T* x, Index* indices) {
  GRID_STRIDE_LOOP(index, count) {
    const T* line = x + index / inner * length * inner + index % inner;
    Key<T> best = Key<T>(line[0]);
    Index found = 0;
    for (Index i = 1; i < length; ++i) {
      const Key<T> value = Key<T>(line[i * inner]);
      if (last ? !beats(best, value, largest) : beats(value, best, largest)) {
        best = value, found = i;
      }
    }
    indices[index] = found;
  }
}

// Along one axis, output i reads the cell floor((i + shift) * numerator / denominator).
struct Resize {
  Index side, size;
  double shift, numerator, denominator;
};

__device__ inline Index source(Index output, int rank, const Resize* axes) {
  Index offset = 0, stride = 1;
  for (int i = rank - 1; i >= 0; --i) {
    const Resize& axis = axes[i];
    const Index side = axis.side, size = axis.size;
    const double scaled = (output % size + axis.shift) * axis.numerator, unit = axis.denominator;
    // The quotient can round up to a boundary. The sign of a fused remainder is exact.
    double cell = floor(scaled / unit);
    if (fma(cell, unit, -scaled) > 0) cell -= 1;
    offset += min(Index(cell), side - 1) * stride;
    output /= size, stride *= side;
  }
  return offset;
}

template <typename Word>
__global__ void upsample(Index count, int rank, const Resize* axes, const Word* x, Word* y) {
  GRID_STRIDE_LOOP(index, count) y[index] = x[source(index, rank, axes)];
}

// Adds to grad_x, which `clear` must have cleared.
template <typename T>
__global__ void upsample_backward(Index count, int rank, const Resize* axes, const T* grad_y,
                                  Real<T>* grad_x) {
  GRID_STRIDE_LOOP(index, count) {
    atomicAdd(grad_x + source(index, rank, axes), Real<T>(grad_y[index]));
  }
}

// Its own backward. k takes part in no sum, so that any value is safe.
template <typename Word>
__global__ void triangle(Index count, Index rows, Index columns, Index k, bool upper,
                         const Word* x, Word* y) {
  GRID_STRIDE_LOOP(index, count) {
    const Index diagonal = index % columns - index / columns % rows;
    y[index] = (upper ? diagonal >= k : diagonal <= k) ? x[index] : Word(0);
  }
}
