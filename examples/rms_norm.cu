// RMS norm over the last dimension, as a torch extension: one block for each row.

#include <ATen/AccumulateType.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

constexpr int kThreads = 32;

template <typename T>
__global__ void rms_norm_kernel(const T* x, const T* weight, T* y, int n, float eps) {
  using Sum = at::acc_type<T, true>;
  __shared__ Sum sums[kThreads];
  const int64_t row = int64_t(blockIdx.x) * n;

  Sum sum = 0;
  for (int start = 0; start < n; start += kThreads) {
    const int i = start + threadIdx.x;
    const Sum value = i < n ? Sum(x[row + i]) : Sum(0);
    sum += value * value;
  }
  sums[threadIdx.x] = sum;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  __syncthreads();  // for sums[0]

  const auto scale = rsqrt(sums[0] / n + eps);
  for (int i = threadIdx.x; i < n; i += kThreads) y[row + i] = x[row + i] * scale * weight[i];
}

torch::Tensor rms_norm(torch::Tensor x, torch::Tensor weight, double eps) {
  TORCH_CHECK(x.is_cuda() && weight.is_cuda(), "the inputs must be on the GPU");
  TORCH_CHECK(weight.numel() == x.size(-1), "there must be a weight for each column");
  const at::cuda::CUDAGuard guard(x.device());
  x = x.contiguous();
  weight = weight.contiguous();
  auto y = torch::empty(x.sizes(), x.options());
  if (y.numel() == 0) return y;
  const int n = x.size(-1), rows = x.numel() / n;
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "rms_norm", [&] {
    rms_norm_kernel<<<rows, kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), weight.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), n, eps);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("rms_norm", &rms_norm); }
