// Precompiled, and included ahead of each source of a torch extension that is built for cuda-host.
// It has the emulator's prelude, torch's own headers, and stand-ins for those that need a GPU.

#include <diffharness/prelude.h>

// These have parts for nvcc alone, such as Half's conversion to __half. The rest of torch is read
// as host code, since it would ask for Thrust.
#include <cuda.h>
#include <c10/macros/Macros.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#undef __CUDA_ARCH__
#undef __CUDACC__
#include <c10/core/TensorImpl.h>
#include <c10/util/complex.h>
#define __CUDACC__
#include <ATen/AccumulateType.h>
#include <ATen/core/TensorAccessor.h>
#undef __CUDACC__

// Our copy of TensorBase.h passes a tensor through this before it gives out its address.
inline c10::TensorImpl* diffharness_seen(c10::TensorImpl* tensor);

// torch/extension.h without torch::nn, optim and data, whose templates would take seconds in every
// source. One that needs them is built again, with the real header.
#include <torch/autograd.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/cuda.h>
#include <torch/library.h>
#include <torch/types.h>
#include <torch/utils.h>
#include <torch/version.h>

#include <diffharness/runtime_api.h>

#include "storages.h"
#include "torch_cuda.h"
