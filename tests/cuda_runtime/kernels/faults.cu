// Each kernel has one fault when kWrong is true, and is right otherwise. A comment "<- name" marks
// the line that the fault is reported at.
#include <cuda_fp16.h>

#define KERNEL(name) \
  template <bool kWrong> __global__ void name(int n, const float* x, float* y)
#define THREAD const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t

KERNEL(write_past_end) {
  THREAD;
  if (i < n + kWrong - 1) y[i + 1] = x[i];  // <- write_past_end
}

KERNEL(read_times_zero) {
  THREAD;
  const float weight = i > 0;
  y[i] = weight * x[kWrong ? i - 1 : max(i - 1, 0)];  // <- read_times_zero
}

KERNEL(read_far_away) {
  THREAD;
  y[i] = x[i + kWrong * 2000000000];  // <- read_far_away
}

KERNEL(read_as_half) {
  THREAD;
  y[i] = float(reinterpret_cast<const __half*>(x)[2 * i + 2 * kWrong]);  // <- read_as_half
}

__device__ __noinline__ float2 doubled(float2 v) { return {2 * v.x, 2 * v.y}; }

KERNEL(struct_argument) {
  THREAD;
  y[i] = doubled(reinterpret_cast<const float2*>(x)[t + kWrong]).x;  // <- struct_argument
}

KERNEL(struct_result) {
  THREAD;
  if (i < 64) reinterpret_cast<float2*>(y)[t + kWrong] = doubled({1, 2});  // <- struct_result
}

KERNEL(half_add) {
  THREAD;
  reinterpret_cast<__half*>(y)[kWrong ? i / 2 : i] += __half(1.f);  // <- half_add
}

KERNEL(copy_past_end) {
  THREAD;
  if (i == 0) memcpy(y, x, (n + kWrong) * sizeof(float));  // <- copy_past_end
}

KERNEL(write_to_const) {
  THREAD;
  (kWrong ? const_cast<float*>(x) : y)[i] = 1;  // <- write_to_const
}

KERNEL(overrun_shared) {
  THREAD;
  __shared__ float first[64], second[64];
  float* row = first;
  second[t] = 0;
  row[t + kWrong] = x[i];  // <- overrun_shared
  __syncthreads();
  y[i] = second[t];
}

KERNEL(index_shared) {
  THREAD;
  __shared__ float tile[64];
  tile[t + kWrong] = x[i];  // <- index_shared
  y[i] = 0;
}

KERNEL(overrun_dynamic) {
  THREAD;
  extern __shared__ float buffer[];
  buffer[t + kWrong] = x[i];  // <- overrun_dynamic
  y[i] = buffer[t + kWrong];
}

KERNEL(overrun_local) {
  THREAD;
  float sums[4] = {};
  for (int k = 0; k < 4 + kWrong; ++k) sums[k] += x[i];  // <- overrun_local
  y[i] = sums[t % 4];
}

__constant__ float weights[4] = {1, 2, 3, 4}, neighbours[4] = {5, 6, 7, 8};

KERNEL(overrun_variable) {
  THREAD;
  const float* table = t % 2 ? weights : neighbours;
  y[i] = table[t % 4 + kWrong];  // <- overrun_variable
}

KERNEL(volatile_add) {
  THREAD;
  static_cast<volatile float*>(y)[kWrong ? 0 : i] += x[i];  // <- volatile_add
}

KERNEL(plain_add) {
  THREAD;
  if (kWrong) y[0] += x[i];  // <- plain_add
  else atomicAdd(y, x[i]);
}

KERNEL(plain_add_across_blocks) {
  THREAD;
  y[kWrong ? t : i] += x[i];  // <- plain_add_across_blocks
}

KERNEL(clear_while_adding) {
  THREAD;
  if (kWrong && i == n - 1) y[0] = 0;  // <- clear_while_adding
  atomicAdd(y, 1.f);
}

KERNEL(different_values) {
  THREAD;
  y[0] = kWrong ? x[i] : 7;  // <- different_values
}

KERNEL(no_barrier_before_read) {
  THREAD;
  __shared__ float tile[64];
  tile[t] = x[i];  // <- no_barrier_before_read
  if (!kWrong) __syncthreads();
  y[i] = tile[63 - t];
}

KERNEL(no_barrier_before_reuse) {
  THREAD;
  __shared__ float tile[64];
  tile[t] = x[i];
  __syncthreads();
  y[i] = tile[max(t - 1, 0) / 32 * 32 + 31];
  if (!kWrong) __syncthreads();
  tile[t] = -1;  // <- no_barrier_before_reuse
}

KERNEL(lockstep_warp) {
  THREAD;
  __shared__ volatile float tile[64];
  tile[t] = x[i];
  __syncthreads();
  if (t % 2) tile[t] = 0;  // <- lockstep_warp
  if (!kWrong) __syncwarp();
  y[i] = tile[t ^ 1];
}

KERNEL(warp_barrier_for_a_block) {
  THREAD;
  __shared__ float tile[64];
  tile[t] = x[i];  // <- warp_barrier_for_a_block
  __syncwarp();
  y[i] = tile[t ^ (kWrong ? 32 : 16)];
}

__device__ unsigned arrivals;

KERNEL(no_fence) {
  THREAD;
  if (t > 0) return;
  y[1 + blockIdx.x] = x[i];
  kWrong ? __threadfence_block() : __threadfence();
  if (atomicInc(&arrivals, 1) == 1) y[0] = y[1] + y[2];  // <- no_fence
}

KERNEL(skipped_barrier) {
  THREAD;
  if (t < 16 || !kWrong) __syncthreads();  // <- skipped_barrier
  y[i] = x[i];
}

KERNEL(barrier_under_a_guard) {
  THREAD;
  __shared__ float tile[64];
  if (!kWrong && i >= 100) return;
  if (i < 100) {
    tile[t] = x[i];
    __syncthreads();  // <- barrier_under_a_guard
    y[i] = tile[t];
  }
  return;
}

__device__ void wait_for_block() { __syncthreads(); }

KERNEL(two_barriers) {
  THREAD;
  if (t < 16 || !kWrong) {
    y[i] = 1;
    __syncthreads();  // <- two_barriers
  } else {
    y[i] = 2;
    wait_for_block();
  }
}

KERNEL(half_a_warp) {
  THREAD;
  if (t % 32 < 16) y[i] = __shfl_sync(kWrong ? ~0u : 0xffff, x[i], 0);  // <- half_a_warp
  __syncthreads();
}

KERNEL(misaligned_load) {
  THREAD;
  if (i < 8) {
    const float4 v = *reinterpret_cast<const float4*>(x + 4 * i + kWrong);  // <- misaligned_load
    y[i] = v.x + v.w;
  }
}

KERNEL(misaligned_store) {
  THREAD;
  if (i < 8) reinterpret_cast<float2*>(y + kWrong)[i] = make_float2(1, 2);  // <- misaligned_store
}

KERNEL(never_written) {
  THREAD;
  __shared__ float tile[64];
  if (t < 64 - kWrong) tile[t] = x[i];
  __syncthreads();
  y[i] = tile[63 - t];  // <- never_written
}

KERNEL(written_by_another_block) {
  THREAD;
  __shared__ float total;
  if ((kWrong ? i : t) == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, x[i]);  // <- written_by_another_block
}

KERNEL(assertion) {
  THREAD;
  assert(i < n - kWrong);  // <- assertion
}

__device__ int descend(int depth, volatile int* above) {
  volatile int here[256];
  here[0] = *above;
  return depth ? descend(depth - 1, here) + here[0] : 0;  // <- deep_recursion
}

KERNEL(deep_recursion) {
  volatile int top = 0;
  y[0] = descend(kWrong ? n * n : 0, &top);
}

KERNEL(maximum_read_too_soon) {
  THREAD;
  __shared__ int most;
  if (t == 0) most = 0;
  __syncthreads();
  if (x[i] > most) atomicMax(&most, x[i]);  // <- maximum_read_too_soon
  if (!kWrong) __syncthreads();
  y[i] = most;
}

KERNEL(missing_lane) {
  THREAD;
  if (t >= 20) return;
  const float next = __shfl_down_sync(0xfffff, x[i], 1);  // <- missing_lane
  y[i] = 2.0 * (t < 19 + kWrong ? next : 0) + 1;
}
