#pragma once

namespace wheelyard_kernels {

enum class DType { kFloat32, kFloat16, kBFloat16 };

}  // namespace wheelyard_kernels
