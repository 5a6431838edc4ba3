// Stands in for the headers of c10/cuda and ATen/cuda that talk to a GPU. There is one device and
// one stream, and every tensor is on them.
#pragma once

struct cublasContext;

namespace c10::cuda {

struct CUDAStream {
  operator cudaStream_t() const { return nullptr; }
  cudaStream_t stream() const { return nullptr; }
  DeviceIndex device_index() const { return 0; }
  Device device() const { return kCPU; }
  StreamId id() const { return 0; }
  bool query() const { return true; }
  void synchronize() const {}
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}
inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() {}
inline void stream_synchronize(cudaStream_t) {}

struct CUDAGuard {
  template <class... Device> explicit CUDAGuard(const Device&...) {}
  template <class Device> void set_device(const Device&) {}
  template <class Device> void reset_device(const Device&) {}
  void set_index(DeviceIndex) {}
};
struct OptionalCUDAGuard : CUDAGuard { using CUDAGuard::CUDAGuard; };
struct CUDAStreamGuard : CUDAGuard { using CUDAGuard::CUDAGuard; };
struct OptionalCUDAStreamGuard : CUDAGuard { using CUDAGuard::CUDAGuard; };

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getCurrentDeviceProperties() { return diffharness::properties(); }
inline cudaDeviceProp* getDeviceProperties(DeviceIndex) { return diffharness::properties(); }
inline int warp_size() { return warpSize; }
inline int64_t getNumGPUs() { return 1; }
inline bool is_available() { return true; }
inline cublasContext* getCurrentCUDABlasHandle() { return nullptr; }

}  // namespace at::cuda

// These are in torch's library too, where they would find no GPU.
inline void at::checkSameGPU(CheckedFrom, const TensorArg&, const TensorArg&) {}
inline void at::checkAllSameGPU(CheckedFrom, ArrayRef<TensorArg>) {}
inline bool torch::cuda::is_available() { return true; }
inline void torch::cuda::synchronize(int64_t) {}

#define C10_CUDA_CHECK(call) TORCH_CHECK((call) == cudaSuccess, "CUDA error in " #call)
#define C10_CUDA_CHECK_WARN(call) void(call)
#define C10_CUDA_IGNORE_ERROR(call) void(call)
#define C10_CUDA_ERROR_HANDLED(call) call
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define TORCH_CUDABLAS_CHECK(call) TORCH_CHECK((call) == 0, "cuBLAS error in " #call)
