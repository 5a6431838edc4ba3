// Right kernels in the idioms that a checker could mistake for faults.
#include <cstdint>
#include <cuda/std/limits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define INDEX const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t

template <typename T>
__global__ void scale(int n, const T* x, T* y, T factor) {
  INDEX;
  if (i < n) y[i] = x[i] * factor;
}

extern "C" __global__ void coordinates(int* out) {
  const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  int* own = out + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
  const uint3 both[] = {blockIdx, threadIdx};
  for (const uint3& index : both) *own++ = index.z, *own++ = index.y, *own++ = index.x;
}

namespace tiles {
template <int kSide>
__global__ void transpose(const float* x, float* y, int side) {
  static __shared__ float tile[kSide][kSide + 1];
  const int row = blockIdx.y * kSide, column = blockIdx.x * kSide;
  tile[threadIdx.y][threadIdx.x] = x[(row + threadIdx.y) * side + column + threadIdx.x];
  __syncthreads();
  y[(column + threadIdx.y) * side + row + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
}  // namespace tiles

// Threads return early, before barriers that the rest go on to.
template <typename T>
__global__ void tree_sum(const T* x, T* total) {
  extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
  T* partial = reinterpret_cast<T*>(bytes);
  INDEX;
  partial[t] = x[i];
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (t >= half) return;
    partial[t] += partial[t + half];
  }
  atomicAdd(total, partial[0]);
}

__global__ void padded_reverse(int n, const __half* x, __half* y) {
  __shared__ __half tile[64];
  const int t = threadIdx.x;
  if (t >= n) {
    y[t] = 0.f;
    return;
  }
  tile[t] = x[t];
  __syncthreads();
  y[t] = float(tile[n - 1 - t]);
}

__device__ unsigned finished;

// The last block adds up what the others published.
__global__ void last_block_sum(const float* x, float* partial, float* total) {
  __shared__ float warps[32];
  __shared__ bool is_last;
  INDEX;
  float value = x[i];
  for (int offset = warpSize / 2; offset; offset /= 2) value += __shfl_down_sync(~0u, value, offset);
  if (t % warpSize == 0) warps[t / warpSize] = value;
  __syncthreads();
  if (t == 0) {
    for (int warp = 1; warp < blockDim.x / warpSize; ++warp) value += warps[warp];
    partial[blockIdx.x] = value;
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && t < gridDim.x) atomicAdd(total, partial[t]);
  if (is_last && t == 0) finished = 0;
}

__global__ void locked_count(int* lock, volatile int* count) {
  if (threadIdx.x > 0) return;
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *count = *count + 1;
  __threadfence();
  *static_cast<volatile int*>(lock) = 0;
}

extern __shared__ float spare[];
extern __shared__ float spare[];

__global__ void spellings(float* y) {
  __shared__ alignas(16) float short_row[48];
  __shared__ float square[8][8];
  __shared__ float4 lanes[64];
  extern __shared__ float words[] __attribute__((aligned(16)));
  const int t = threadIdx.x;
  float* own = &short_row[t];
  if (t < 48) *own = t;
  square[0][t] = lanes[t].y = words[t] = t;
  __syncthreads();
  const float4 vector = lanes[63 - t];
  y[t] = short_row[t % 48] + square[t / 8][t % 8] + vector.y + spare[63 - t];
}

__global__ void largest(const float* x, float* result) {
  INDEX;
  int* word = reinterpret_cast<int*>(result);
  int seen = *word, assumed;
  do {
    assumed = seen;
    seen = atomicCAS(word, assumed, __float_as_int(fmaxf(x[i], __int_as_float(assumed))));
  } while (seen != assumed);
}

__global__ void neighbouring_bytes(uint32_t* words, int* flag) {
  INDEX;
  reinterpret_cast<uint8_t*>(words)[i] = i;
  *flag = 1;
}

__global__ void warp_operations(int* out) {
  const int t = threadIdx.x;
  int* own = out + 12 * t;
  *own++ = __shfl_sync(~0u, t, 9, 8);
  *own++ = __shfl_up_sync(~0u, t, 3, 16);
  *own++ = __shfl_down_sync(~0u, t, 3, 16);
  *own++ = __shfl_xor_sync(~0u, double(t), 5);
  *own++ = __ballot_sync(~0u, t % 32 < 5);
  *own++ = __any_sync(~0u, t == 40);
  *own++ = __all_sync(~0u, t != 40);
  *own++ = __match_any_sync(~0u, t / 4) >> (t % 32 / 4 * 4);
  *own++ = __reduce_add_sync(t % 32 < 16 ? 0xffff : 0xffff0000, t);
  *own++ = __syncthreads_count(t % 3 == 0);
  *own++ = __syncthreads_and(t < 63) + 2 * __syncthreads_or(t == 63);
  if (t % 32 == 7) *own = __activemask();
}

template <typename T>
__global__ void count_in_halves(T* total) { atomicAdd(total, T(1.f)); }

__global__ void vectors(const float4* x, __half2* y) {
  INDEX;
  const float4 v = __ldg(x + i);
  y[i] = __hfma2(__floats2half2_rn(v.x, v.y), __float2half2_rn(2), __floats2half2_rn(v.z, v.w));
}

__constant__ float kPowers[] = {1, 4, 16};

__global__ void intrinsics(float x, float* y) {
  *y++ = rsqrtf(x);
  *y++ = __expf(x);
  *y++ = __fdividef(1, x);
  *y++ = __saturatef(x);
  *y++ = __fmaf_rn(x, x, 1);
  *y++ = __float2int_rd(-x / 8) + __float2int_rn(x * 0.625f);
  *y++ = __float2int_rz(x * 1e20f);
  *y++ = __popc(0xf0) + 10 * __ffs(8) + 100 * __clz(1);
  *y++ = min(x, 2.0) + max(1, 2u);
  *y++ = hsqrt(__half(x));
  *y++ = kPowers[int(x) - 2];
  *y++ = __byte_perm(0x33221100, 0x77665544, 0x0052) + __dp4a(0x02ff, 0x0304, 1);
  *y++ = __funnelshift_l(0x80000000, 1, 1) + __funnelshift_r(4, 0, 1) + (__brevll(1) >> 61);
  *y++ = cospif(x + 1) + sinpif(x / 8) * norm3df(2, 3, 6) + rcbrtf(2 * x);
#if __CUDA_ARCH__ >= 530
  *y++ = 1;
#endif
}

struct Pair { float first; int second; };

__global__ void records(Pair one, const Pair* many, float* y, const float* absent) {
  *y = one.first * one.second + many[1].first * many[1].second + (absent ? 100 : 0);
}

__device__ int remembered = 5;
__global__ void remember(int value) { remembered = value; }
__global__ void recall(int* value) { *value = remembered; }
