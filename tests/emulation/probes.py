"""The extension that these tests build. A comment "<- name" marks a line that a message names."""

import functools
import re
from pathlib import Path

import planted
from torch.utils.cpp_extension import load_inline

from diffharness.cuda import emulate

CUDA = r"""
#include <ATen/cuda/Atomic.cuh>
#include <cublas_v2.h>
#include <mma.h>

using torch::Tensor;
using Rows = torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits>;

__constant__ float gain;
float* scratch = [] {
  float* memory;
  cudaMalloc(&memory, 4 * sizeof(float));
  return memory;
}();

__global__ void scale(const float* x, float* y, int n, const float* bias = nullptr) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * gain + (bias ? *bias : 0);  // <- scale
}

template <class T>
__global__ void add_up(Rows rows, T* total, int extra) {
  gpuAtomicAdd(total, T(rows[blockIdx.x + extra][threadIdx.x]));  // <- add_up
}

__global__ void through(float** table, int at) { table[1][at] = table[0][at]; }  // <- through

__global__ void reverse(float* y, int n) {
  extern __shared__ float tile[];
  tile[n - 1] = *y;
  *y = -tile[n - 1];
}
__global__ void reverse_unasked(float* y, int n) {}

__global__ void peek(float* y) {
  y[threadIdx.x + 1] = threadIdx.x;
  if (y[1] == 7) *y = 1;  // <- peek
}

__global__ void tensor_cores(float* y) {
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;  // <- tensor_cores
  nvcuda::wmma::fill_fragment(tile, 0);
}

Tensor run(std::string what, Tensor x, int64_t n) {
  const float two = 2;
  cudaMemcpyToSymbol(gain, &two, sizeof two);
  Tensor y = torch::empty({x.numel()}, x.options().device(torch::kCUDA));
  float *in = x.data_ptr<float>(), *out = static_cast<float*>(y.data_ptr());
  if (what == "scale") scale<<<(n + 3) / 4, 4>>>(in, out, n);  // <- launch
  if (what == "null") scale << <1, dim3(4), 0, 0 >> >(in, out, n, 0);
  if (what == "far") scale<<<1, 1>>>(in, out, 1, in + n);
  if (what == "before") scale<<<1, 1>>>(in + 1, out, 1, in);
  if (what == "host") scale<<<1, 1>>>(&two, out, 1);
  if (what == "freed") {
    const float* copy = x.clone().data_ptr<float>();
    scale<<<1, 1>>>(copy, out, 1);
  }
  if (what == "accessor") {
    y = torch::zeros({}, x.options().dtype(at::kHalf));
    const Rows rows = x.packed_accessor32<float, 2, torch::RestrictPtrTraits>();
    add_up<<<x.size(0), x.size(1)>>>(rows, y.data_ptr<at::Half>(), n);
  }
  if (what == "malloc") {
    scale<<<1, 4>>>(in, scratch, 3);
    cudaMemcpy(out, scratch, n * sizeof(float), cudaMemcpyDeviceToDevice);  // <- copy
  }
  if (what == "table") {
    float *pointers[] = {in, out}, **table;
    cudaMalloc(&table, sizeof pointers);
    cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice);
    through<<<1, 1>>>(table, n);
    cudaFree(table);
  }
  if (what == "free") {
    cudaFree(in);  // <- free
  }
  if (what == "shared") {
    cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);
    reverse<<<1, 1, 4 * n>>>(in, n);
  }
  if (what == "unasked") reverse_unasked<<<1, 1, 4 * n>>>(in, n);
  if (what == "peek") peek<<<1, 2>>>(out);
  if (what == "gemm") {
    const float zero = 0;
    cublasHandle_t blas = at::cuda::getCurrentCUDABlasHandle();
    cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, n, &two, in, n, in, n, &zero, out, 2);
  }
  if (what == "tensor cores") tensor_cores<<<1, 32>>>(out);
  if (what == "graph") cudaGraphLaunch(nullptr, nullptr);  // <- graph
  if (what == "branch") {
    if (x.device().is_cpu()) return x;
    if (x.device().type() == torch::kCPU) return x;
    const torch::Device gpu("cuda:0");
    if (x.is_cuda() && x.type().is_cuda()) return x.cuda() + torch::ones({}, torch::device(gpu));
  }
  return y;
}

Tensor twice(const Tensor& x) { return run("scale", x, x.numel()); }
TORCH_LIBRARY_IMPL(probes, CUDA, m) { m.impl("twice", twice); }
TORCH_LIBRARY_FRAGMENT(probes, m) {
  m.def("again(Tensor x) -> Tensor");
  m.impl("again", torch::kCUDA, &twice);
}
"""

CPP = """
torch::Tensor run(std::string what, torch::Tensor x, int64_t n);
torch::Tensor planted(std::string name, torch::Tensor x, torch::Tensor weight);
torch::Tensor on_the_cpu(const torch::Tensor& x) { return x * MINUS; }
TORCH_LIBRARY(probes, m) { m.def("twice(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(probes, CPU, m) { m.impl("twice", on_the_cpu); }
"""

LINES = {
    found[1]: f"{Path(__file__).name}:{number}"
    for number, line in enumerate(Path(__file__).read_text().splitlines(), 1)
    if (found := re.search(r"// <- (\w+)$", line))
}


def load():
    sources = [CUDA, planted.cuda_source()]
    return load_inline(
        "probes", CPP, sources, functions=["run", "planted"], extra_cflags=["-O3 -D MINUS=-1"]
    )


@functools.cache
def extension():
    with emulate():
        return load()
