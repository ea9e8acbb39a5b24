// The little that the bindings need of torch: through its stable ABI where setup.py asks for that
// (torch 2.10 and later), and through its C++ API before.
#pragma once

#include <algorithm>
#include <vector>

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
inline Tensor cloned(const Tensor& tensor) { return torch::stable::clone(tensor); }
// Through the shim, which is quicker than a boxed call of new_empty.
inline Tensor empty_on(const Tensor& tensor, const std::vector<int64_t>& sizes, ScalarType type) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t axis = sizes.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(1, sizes[axis]);
  }
  int32_t device_type, device_index;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &device_type));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor.get(), &device_index));
  const int32_t dtype = type == ScalarType::Half       ? aoti_torch_dtype_float16()
                        : type == ScalarType::BFloat16 ? aoti_torch_dtype_bfloat16()
                                                       : aoti_torch_dtype_float32();
  AtenTensorHandle made;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), dtype,
                                                  device_type, device_index, &made));
  return Tensor(made);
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
inline Tensor cloned(const Tensor& tensor) { return tensor.clone(); }
inline Tensor empty_on(const Tensor& tensor, const std::vector<int64_t>& sizes, ScalarType type) {
  return tensor.new_empty(sizes, tensor.options().dtype(type));
}
}  // namespace wheelyard_kernels

#endif
