#pragma once
#include <ATen/core/Tensor.h>
#include <torch/library.h>
#ifdef WITH_CUDA
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

// The operators change this copy in place.
inline at::Tensor checked_copy(const at::Tensor& x) {
  TORCH_CHECK(x.scalar_type() == at::kFloat, "x must be float32, not ", x.scalar_type());
  return x.clone(at::MemoryFormat::Contiguous);
}
