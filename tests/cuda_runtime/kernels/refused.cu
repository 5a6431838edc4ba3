// What cuda-host cannot do as a GPU would, and host code that it must get past.

__global__ void assembly(int n, int* y) {
  asm volatile("mov.u32 %0, %%laneid; // (unbalanced"
               : "=r"(*y));
}

__global__ void child(int n, int* y) {
  asm volatile("" ::: "memory");
  *y = sizeof("k<<<1, 1>>>(asm(") + n;
}

__global__ void parent(int n, int* y) {
  if (0 < n) child<<<1, (n > 1)>>>(n, y);
}

__global__ void allocation(int n, int* y) { *y = *static_cast<int*>(malloc(n)); }
__global__ void spin(int n, int* y) { while (!atomicAdd(y, 0)) {} }
__global__ void spin_with_fences(int n, int* y) { while (!*(volatile int*)y) __threadfence(); }
__global__ void narrow_cast(int n, int* y) { *y = short(n * 1e20f); }
__global__ void division(int n, int* y) { *y = n / *y; }

__global__ void too_much_shared(int n, int* y) {
  __shared__ int big[13000];
  big[n] = 1;
}

void launch_from_the_host(int n) {
  int* y;
  cudaMalloc(&y, sizeof(int));
  cudaFuncSetAttribute(child, cudaFuncAttributeMaxDynamicSharedMemorySize, 0);
  (*child)<<<1, 1>>>(n, y);
  child<<<dim3(1), 1, 0>>>(n, y);
}

#include <mma.h>

__global__ void tensor_cores(int n, int* y) {
  if (n) {
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;
  }
}
__global__ void texture(int n, int* y) { *y = tex2D<float>(0, 1, 2); }

#include <curand_kernel.h>
__device__ float draw(curandState* state) { return curand_uniform(state); }
__global__ void drawn(int n, int* y) { *y = draw(nullptr); }

#include <cub/cub.cuh>
__global__ void block_load(int n, int* y) { cub::BlockLoad<int, 32, 1> load; }

#include <cuda_fp8.h>
__global__ void small_float(int n, int* y) { *y = float(__nv_fp8_e4m3(n * 100.f)); }
