// Checks each operator's tensors and makes its outputs. `Device::run` starts the kernel.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "bindings/torch_api.h"
#include "calls.h"

namespace wheelyard_kernels {

inline DType dtype_of(ScalarType type, const char* name) {
  if (type == ScalarType::Half) return DType::kFloat16;
  if (type == ScalarType::BFloat16) return DType::kBFloat16;
  KERNELS_CHECK(type == ScalarType::Float, name, " must be float32, float16 or bfloat16");
  return DType::kFloat32;
}

inline int64_t width_of(const Tensor& x) {
  KERNELS_CHECK(x.dim() >= 1, "x must have at least one dimension");
  return x.size(x.dim() - 1);
}

template <typename Sizes>
std::string as_tuple(const Sizes& sizes) {
  std::string text;
  for (int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + (sizes.size() == 1 ? ",)" : ")");
}

// A dense tensor of that dtype and shape, on the device of `main`.
template <typename Sizes = std::initializer_list<int64_t>>
Tensor checked(const Tensor& tensor, const char* name, const Tensor& main, ScalarType type,
               const char* type_name, const Sizes& sizes) {
  const auto found = tensor.sizes();
  KERNELS_CHECK(std::equal(found.begin(), found.end(), sizes.begin(), sizes.end()), name,
                " must have shape ", as_tuple(sizes), ", not ", as_tuple(found));
  KERNELS_CHECK(tensor.scalar_type() == type, name, " must have ", type_name);
  KERNELS_CHECK(tensor.device() == main.device(), name, " must be on the device of the input");
  return dense(tensor);
}

// Wide loads need this. Only a view into a larger tensor lacks it.
inline Tensor aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 ? cloned(tensor) : tensor;
}

inline int group_of(int64_t inputs, int64_t groups) {
  const int64_t group = groups ? inputs / groups : 0;
  KERNELS_CHECK(group * groups == inputs && (group == 32 || group == 64 || group == 128),
                "the group size must be 32, 64 or 128, but there are ", inputs, " inputs in ",
                groups, " groups");
  return group;
}

// Repacked weights, checked and kept alive.
struct Packed {
  Tensor words, zeros, scales;
  AwqWeights weights;

  Packed(const Tensor& main, const Tensor& w, const Tensor& z, const Tensor& s, int64_t outputs) {
    KERNELS_CHECK(w.dim() == 3 && s.dim() == 3 && outputs >= 0, "the weights are not repacked");
    constexpr int64_t kTile = AwqWeights::kTile;
    const int64_t tiles = (outputs + kTile - 1) / kTile, inputs = w.size(1) * AwqWeights::kPerWord;
    words = aligned(
        checked(w, "words", main, ScalarType::Int, "dtype int32", {tiles, w.size(1), kTile}));
    zeros = aligned(
        checked(z, "zeros", main, ScalarType::Byte, "dtype uint8", {tiles, s.size(1), kTile}));
    scales = aligned(
        checked(s, "scales", main, ScalarType::Short, "dtype int16", {tiles, s.size(1), kTile}));
    weights = {static_cast<const uint32_t*>(words.const_data_ptr()),
               static_cast<const uint8_t*>(zeros.const_data_ptr()),
               static_cast<const Float16*>(scales.const_data_ptr()),
               inputs,
               outputs,
               group_of(inputs, s.size(1))};
  }
};

template <typename Device>
struct Operators {
  static Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
    return normalize(x, weight, eps, nullptr, nullptr);
  }

  static std::tuple<Tensor, Tensor> add_rms_norm(const Tensor& x, const Tensor& residual,
                                                 const Tensor& weight, double eps) {
    dtype_of(x.scalar_type(), "x");
    const Tensor other =
        checked(residual, "residual", x, x.scalar_type(), "the dtype of x", x.sizes());
    const Tensor sum = with_width(x, width_of(x));
    return {normalize(x, weight, eps, other.const_data_ptr(), sum.data_ptr()), sum};
  }

  static Tensor silu_and_mul(const Tensor& x) {
    const DType dtype = dtype_of(x.scalar_type(), "x");
    KERNELS_CHECK(width_of(x) % 2 == 0, "the last dimension of x must be even, not ", width_of(x));
    const int64_t width = width_of(x) / 2;
    const Tensor input = dense(x), out = with_width(x, width);
    if (out.numel()) {
      Device::run(
          x, SiluAndMul{dtype, out.data_ptr(), input.const_data_ptr(), out.numel() / width, width});
    }
    return out;
  }

  static Tensor awq_linear(const Tensor& x, const Tensor& words, const Tensor& zeros,
                           const Tensor& scales, std::optional<Tensor> bias, int64_t outputs) {
    const DType dtype = dtype_of(x.scalar_type(), "x");
    const Packed packed(x, words, zeros, scales, outputs);
    KERNELS_CHECK(width_of(x) == packed.weights.inputs, "the last dimension of x must be ",
                  packed.weights.inputs, ", not ", width_of(x));
    if (bias) bias = checked(*bias, "bias", x, ScalarType::Float, "dtype float32", {outputs});
    const Tensor input = aligned(dense(x)), out = with_width(x, outputs);
    if (out.numel()) {
      const auto* added = static_cast<const float*>(bias ? bias->const_data_ptr() : nullptr);
      Device::run(x, AwqLinear{dtype, out.data_ptr(), input.const_data_ptr(), packed.weights, added,
                               out.numel() / outputs});
    }
    return out;
  }

  // The dense weights, in the dtype of x.
  static Tensor awq_expand(const Tensor& x, const Tensor& words, const Tensor& zeros,
                           const Tensor& scales, int64_t outputs) {
    const DType dtype = dtype_of(x.scalar_type(), "x");
    const Packed packed(x, words, zeros, scales, outputs);
    const Tensor out = empty_on(x, {outputs, packed.weights.inputs}, x.scalar_type());
    if (out.numel()) Device::run(x, AwqExpand{dtype, out.data_ptr(), packed.weights});
    return out;
  }

  static Tensor awq_dequantize(const Tensor& qweight, const Tensor& qzeros, const Tensor& scales,
                               ScalarType type) {
    const DType dtype = dtype_of(type, "dtype");
    KERNELS_CHECK(qweight.dim() == 2 && scales.dim() == 2, "qweight and scales must be matrices");
    const int64_t inputs = qweight.size(0), words = qweight.size(1), groups = scales.size(0);
    const int64_t outputs = words * AwqWeights::kPerWord;
    const Tensor values =
        checked(qweight, "qweight", qweight, ScalarType::Int, "dtype int32", {inputs, words});
    const Tensor zeros =
        checked(qzeros, "qzeros", qweight, ScalarType::Int, "dtype int32", {groups, words});
    const Tensor steps = aligned(
        checked(scales, "scales", qweight, ScalarType::Half, "dtype float16", {groups, outputs}));
    const int group = group_of(inputs, groups);
    const Tensor out = Device::prepared(empty_on(qweight, {inputs, outputs}, type));
    if (out.numel()) {
      Device::run(qweight, AwqDequantize{dtype, out.data_ptr(),
                                         static_cast<const uint32_t*>(values.const_data_ptr()),
                                         static_cast<const uint32_t*>(zeros.const_data_ptr()),
                                         static_cast<const Float16*>(steps.const_data_ptr()),
                                         inputs, outputs, group});
    }
    return out;
  }

  template <typename Library>
  static void implement(Library& m) {
    for (const std::string overload : kOverloads) {
      m.impl(("rms_norm" + overload).c_str(), KERNELS_FUNCTION(rms_norm));
      m.impl(("add_rms_norm" + overload).c_str(), KERNELS_FUNCTION(add_rms_norm));
      m.impl(("silu_and_mul" + overload).c_str(), KERNELS_FUNCTION(silu_and_mul));
      m.impl(("awq_linear" + overload).c_str(), KERNELS_FUNCTION(awq_linear));
      m.impl(("awq_dequantize" + overload).c_str(), KERNELS_FUNCTION(awq_dequantize));
    }
  }

  // The default overload refuses gradients in Python, which takes longer than a small call's work.
  // The other is for when none can be asked for.
  static constexpr const char* kOverloads[] = {"", ".no_grad"};

 private:
  static Tensor with_width(const Tensor& x, int64_t width) {
    std::vector<int64_t> sizes(x.sizes().begin(), x.sizes().end());
    sizes.back() = width;
    return Device::prepared(empty_on(x, sizes, x.scalar_type()));
  }

  static Tensor normalize(const Tensor& x, const Tensor& weight, double eps, const void* residual,
                          void* sum) {
    const DType dtype = dtype_of(x.scalar_type(), "x");
    const int64_t width = width_of(x);
    const Tensor weights = checked(weight, "weight", x, x.scalar_type(), "the dtype of x", {width});
    const Tensor input = dense(x), out = with_width(x, width);
    if (out.numel()) {
      Device::run(x, RmsNorm{dtype, out.data_ptr(), sum, input.const_data_ptr(), residual,
                             weights.const_data_ptr(), out.numel() / width, width,
                             static_cast<float>(eps)});
    }
    return out;
  }
};

}  // namespace wheelyard_kernels
