#pragma once

#include "bindings/torch_api.h"
#include "dtype.h"

namespace wheelyard_kernels {

inline DType dtype_of(const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Half) return DType::kFloat16;
  if (type == ScalarType::BFloat16) return DType::kBFloat16;
  KERNELS_CHECK(type == ScalarType::Float, "x must be float32, float16 or bfloat16");
  return DType::kFloat32;
}

// The arguments of rms_norm, checked and made dense.
struct RmsNorm {
  DType dtype;
  int64_t width, rows;
  Tensor x, weight, out;

  RmsNorm(const Tensor& input, const Tensor& weights)
      : dtype(dtype_of(input)),
        width(checked_width(input, weights)),
        rows(width ? input.numel() / width : 0),
        x(dense(input)),
        weight(dense(weights)),
        out(dense_like(input)) {}

 private:
  static int64_t checked_width(const Tensor& x, const Tensor& weight) {
    KERNELS_CHECK(x.dim() >= 1, "x must have at least one dimension");
    const int64_t width = x.size(x.dim() - 1);
    KERNELS_CHECK(weight.dim() == 1 && weight.size(0) == width, "weight must have shape (", width,
                  ",), the last dimension of x");
    KERNELS_CHECK(weight.scalar_type() == x.scalar_type(), "weight must have the dtype of x");
    KERNELS_CHECK(weight.device() == x.device(), "weight must be on the device of x");
    return width;
  }
};

}  // namespace wheelyard_kernels
