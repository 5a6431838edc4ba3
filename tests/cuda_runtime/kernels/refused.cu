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
__global__ void cast(int n, int* y) { *y = int(n * 1e20f); }
__global__ void shift(int n, int* y) { *y = 1 << n; }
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
