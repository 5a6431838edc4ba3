// Included ahead of a kernel file to build it for cuda-host: CUDA's keywords and built-ins.
// What its macros expand to has reserved names only, since the file may define any other.
#pragma once

// The sanitizer overlooks a struct, such as __half, that a call takes from memory or returns to it.
// With every call inlined, those are plain copies, which it checks.
#define __global__ __attribute__((__flatten__))
#define __noinline__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __launch_bounds__(...)
// Thread-local storage marks a variable as shared in the symbol table. No block has 64 KiB of
// static shared memory, so this alignment leaves a gap around each variable for overruns to hit.
#define __shared__ thread_local __attribute__((__aligned__(65536), __used__))

// All that nvcc includes unasked, and the half types in their host versions.
#include <assert.h>
#include <fenv.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <type_traits>
#include <typeinfo>
#include <utility>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

extern "C" {
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
}
constexpr int warpSize = 32;
#define __DEVICE_LAUNCH_PARAMETERS_H__
#define __DEVICE_FUNCTIONS_H__

// Overloads that only nvcc has, for host code in the file. runtime_api.h defines them.
template <class... A> cudaError_t cudaFuncSetAttribute(void (*)(A...), cudaFuncAttribute, int);
template <class... A> cudaError_t cudaFuncSetCacheConfig(void (*)(A...), cudaFuncCache);
template <class T>
cudaError_t cudaMemcpyToSymbol(const T&, const void*, size_t, size_t = 0, cudaMemcpyKind = {});
template <class T>
cudaError_t cudaMemcpyFromSymbol(void*, const T&, size_t, size_t = 0, cudaMemcpyKind = {});

#include "interface.h"
#include "signature.h"
#include "intrinsics.h"
#include "special.h"
#include "packed.h"
#include "atomics.h"
#include "warp.h"

namespace diffharness {

constexpr void returns() {
  if (!__builtin_is_constant_evaluated()) diffharness_returns();
}

// What an `extern __shared__` array is bound to.
struct DynamicShared {
  template <class T> operator T&() const { return *static_cast<T*>(diffharness_dynamic_shared()); }
};

template <class T>
__attribute__((no_sanitize("thread", "undefined"))) T argument(void* bytes) {
  return *static_cast<T*>(bytes);
}

template <class... A, size_t... i>
__attribute__((no_sanitize("thread", "undefined"))) void call(void (*kernel)(A...), void** arguments,
                                                              std::index_sequence<i...>) {
  kernel(argument<A>(arguments[i])...);
}

template <class... A>
void call(void (*kernel)(A...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<A...>());
}

}  // namespace diffharness

// From here on the file is device code, for an H100.
#define __CUDACC__
#define __CUDA_ARCH__ 900
#define __CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDART_VERSION % 1000 / 10)
