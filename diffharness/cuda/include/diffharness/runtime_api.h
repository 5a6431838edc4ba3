// CUDA's runtime API, for host code that runs. There is one device, and all work is done by the time
// that its call returns. A call that would fail raises in Python, so none returns an error.
#pragma once

#include "launch.h"

namespace diffharness {

inline cudaError_t allocate(void** address, size_t size) {
  *address = reinterpret_cast<void*>(diffharness_ask("allocate", size));
  return cudaSuccess;
}

inline cudaError_t release(void* address) {
  if (address) diffharness_ask("free", uint64_t(address));
  return cudaSuccess;
}

inline cudaError_t copy(void* to, const void* from, size_t size) {
  diffharness_ask("check_range", uint64_t(from), size, false);
  diffharness_ask("check_range", uint64_t(to), size, true);
  memmove(to, from, size);
  return cudaSuccess;
}

inline cudaError_t fill(void* to, int byte, size_t size) {
  diffharness_ask("check_range", uint64_t(to), size, true);
  memset(to, byte, size);
  return cudaSuccess;
}

template <class T, class Value>
cudaError_t answer(T* result, Value value) {
  *result = T(value);
  return cudaSuccess;
}

// An H100 with few multiprocessors, so that a loop over them takes several turns at small sizes.
// device.py has the same figures.
inline cudaDeviceProp* properties() {
  static cudaDeviceProp device = [] {
    cudaDeviceProp made{"cuda-host"};
    made.major = 9;
    made.multiProcessorCount = 4;
    made.warpSize = 32;
    made.totalGlobalMem = size_t(80) << 30;
    made.totalConstMem = made.regsPerBlock = made.regsPerMultiprocessor = 64 << 10;
    made.l2CacheSize = 50 << 20;
    made.sharedMemPerBlock = 48 << 10;
    made.sharedMemPerBlockOptin = 227 << 10;
    made.sharedMemPerMultiprocessor = 228 << 10;
    made.maxThreadsPerBlock = made.maxThreadsDim[0] = made.maxThreadsDim[1] = 1024;
    made.maxThreadsDim[2] = 64;
    made.maxThreadsPerMultiProcessor = 2048;
    made.maxBlocksPerMultiProcessor = 32;
    made.maxGridSize[0] = INT_MAX;
    made.maxGridSize[1] = made.maxGridSize[2] = 65535;
    return made;
  }();
  return &device;
}

inline int attribute(cudaDeviceAttr which) {
  const cudaDeviceProp& device = *properties();
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return device.major;
    case cudaDevAttrComputeCapabilityMinor: return device.minor;
    case cudaDevAttrMultiProcessorCount: return device.multiProcessorCount;
    case cudaDevAttrWarpSize: return device.warpSize;
    case cudaDevAttrL2CacheSize: return device.l2CacheSize;
    case cudaDevAttrMaxRegistersPerBlock: return device.regsPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlock: return device.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return device.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return device.sharedMemPerMultiprocessor;
    case cudaDevAttrMaxThreadsPerBlock: return device.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return device.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlockDimX ... cudaDevAttrMaxBlockDimZ:
      return device.maxThreadsDim[which - cudaDevAttrMaxBlockDimX];
    case cudaDevAttrMaxGridDimX ... cudaDevAttrMaxGridDimZ:
      return device.maxGridSize[which - cudaDevAttrMaxGridDimX];
    default: diffharness_refuse("this attribute in cudaDeviceGetAttribute");
  }
}

}  // namespace diffharness

#define DIFFHARNESS_API(name, parameters, result) \
  extern "C" inline cudaError_t name parameters { using namespace diffharness; return result; }
#define DIFFHARNESS_NO_EFFECT(name, ...) DIFFHARNESS_API(name, (__VA_ARGS__), cudaSuccess)

DIFFHARNESS_API(cudaMalloc, (void** at, size_t size), allocate(at, size))
DIFFHARNESS_API(cudaMallocAsync, (void** at, size_t size, cudaStream_t), allocate(at, size))
DIFFHARNESS_API(cudaMallocManaged, (void** at, size_t size, unsigned), allocate(at, size))
DIFFHARNESS_API(cudaMallocHost, (void** at, size_t size), allocate(at, size))
DIFFHARNESS_API(cudaHostAlloc, (void** at, size_t size, unsigned), allocate(at, size))
DIFFHARNESS_API(cudaFree, (void* at), release(at))
DIFFHARNESS_API(cudaFreeAsync, (void* at, cudaStream_t), release(at))
DIFFHARNESS_API(cudaFreeHost, (void* at), release(at))
DIFFHARNESS_API(cudaMemcpy, (void* to, const void* from, size_t size, cudaMemcpyKind), copy(to, from, size))
DIFFHARNESS_API(cudaMemcpyAsync, (void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t),
                copy(to, from, size))
DIFFHARNESS_API(cudaMemset, (void* to, int byte, size_t size), fill(to, byte, size))
DIFFHARNESS_API(cudaMemsetAsync, (void* to, int byte, size_t size, cudaStream_t), fill(to, byte, size))
DIFFHARNESS_API(cudaGetDevice, (int* device), answer(device, 0))
DIFFHARNESS_API(cudaGetDeviceCount, (int* count), answer(count, 1))
DIFFHARNESS_API(cudaGetDeviceProperties, (cudaDeviceProp* result, int), answer(result, *properties()))
DIFFHARNESS_API(cudaDeviceGetAttribute, (int* result, cudaDeviceAttr which, int), answer(result, attribute(which)))
DIFFHARNESS_API(cudaRuntimeGetVersion, (int* version), answer(version, CUDART_VERSION))
DIFFHARNESS_API(cudaStreamCreate, (cudaStream_t* stream), answer(stream, nullptr))
DIFFHARNESS_API(cudaStreamCreateWithFlags, (cudaStream_t* stream, unsigned), answer(stream, nullptr))
DIFFHARNESS_API(cudaEventCreate, (cudaEvent_t* event), answer(event, nullptr))
DIFFHARNESS_API(cudaEventCreateWithFlags, (cudaEvent_t* event, unsigned), answer(event, nullptr))
DIFFHARNESS_API(cudaEventElapsedTime, (float* time, cudaEvent_t, cudaEvent_t), answer(time, 0))
DIFFHARNESS_API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
                (int* blocks, const void*, int, size_t, unsigned), answer(blocks, 1))
DIFFHARNESS_NO_EFFECT(cudaGetLastError)
DIFFHARNESS_NO_EFFECT(cudaPeekAtLastError)
DIFFHARNESS_NO_EFFECT(cudaDeviceSynchronize)
DIFFHARNESS_NO_EFFECT(cudaSetDevice, int)
DIFFHARNESS_NO_EFFECT(cudaDeviceSetCacheConfig, cudaFuncCache)
DIFFHARNESS_NO_EFFECT(cudaFuncSetCacheConfig, const void*, cudaFuncCache)
DIFFHARNESS_NO_EFFECT(cudaStreamDestroy, cudaStream_t)
DIFFHARNESS_NO_EFFECT(cudaStreamSynchronize, cudaStream_t)
DIFFHARNESS_NO_EFFECT(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned)
DIFFHARNESS_NO_EFFECT(cudaEventRecord, cudaEvent_t, cudaStream_t)
DIFFHARNESS_NO_EFFECT(cudaEventSynchronize, cudaEvent_t)
DIFFHARNESS_NO_EFFECT(cudaEventDestroy, cudaEvent_t)

extern "C" inline const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorUnknown" : "cudaSuccess"; }
extern "C" inline const char* cudaGetErrorString(cudaError_t error) { return error ? "unknown error" : "no error"; }

extern "C" inline cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value) {
  if (which == cudaFuncAttributeMaxDynamicSharedMemorySize) diffharness_ask("allow_shared", uint64_t(kernel), value);
  return cudaSuccess;
}

// The overloads that prelude.h declares.
template <class... A>
cudaError_t cudaFuncSetAttribute(void (*kernel)(A...), cudaFuncAttribute which, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), which, value);
}
template <class... A>
cudaError_t cudaFuncSetCacheConfig(void (*)(A...), cudaFuncCache) { return cudaSuccess; }
template <class T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t size, size_t offset, cudaMemcpyKind) {
  return diffharness::copy((char*)&symbol + offset, from, size);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t size, size_t offset, cudaMemcpyKind) {
  return diffharness::copy(to, (const char*)&symbol + offset, size);
}
