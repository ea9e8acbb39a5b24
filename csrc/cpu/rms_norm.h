#pragma once

#include <cstdint>

#include "dtype.h"

namespace wheelyard_kernels::cpu {

// Normalizes rows [begin, end) of the dense matrix x.
void rms_norm(DType dtype, void* out, const void* x, const void* weight, int64_t begin, int64_t end,
              int64_t width, float eps);

}  // namespace wheelyard_kernels::cpu
