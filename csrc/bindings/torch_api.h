// The little that the bindings need of torch: through its stable ABI where setup.py asks for that
// (torch 2.10 and later), and through its C++ API before.
#pragma once

#ifdef TORCH_TARGET_VERSION

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#define KERNELS_CHECK STD_TORCH_CHECK
#define KERNELS_LIBRARY(m) STABLE_TORCH_LIBRARY(wheelyard_kernels, m)
#define KERNELS_LIBRARY_IMPL(key, m) STABLE_TORCH_LIBRARY_IMPL(wheelyard_kernels, key, m)
#define KERNELS_FUNCTION(function) TORCH_BOX(&function)

namespace wheelyard_kernels {
using torch::headeronly::ScalarType;
using torch::stable::parallel_for;
using torch::stable::Tensor;

inline Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}
inline Tensor dense_like(const Tensor& tensor) {
  return torch::stable::new_empty(tensor, tensor.sizes());
}
}  // namespace wheelyard_kernels

#else

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#define KERNELS_CHECK TORCH_CHECK
#define KERNELS_LIBRARY(m) TORCH_LIBRARY(wheelyard_kernels, m)
#define KERNELS_LIBRARY_IMPL(key, m) TORCH_LIBRARY_IMPL(wheelyard_kernels, key, m)
#define KERNELS_FUNCTION(function) TORCH_FN(function)

namespace wheelyard_kernels {
using at::parallel_for;
using at::ScalarType;
using at::Tensor;

inline Tensor dense(const Tensor& tensor) { return tensor.contiguous(); }
inline Tensor dense_like(const Tensor& tensor) { return tensor.new_empty(tensor.sizes()); }
}  // namespace wheelyard_kernels

#endif
