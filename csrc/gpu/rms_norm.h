#pragma once

#include <cstdint>

#include "dtype.h"

namespace wheelyard_kernels::gpu {

// Normalizes the rows of the dense matrix x, on a stream of the current device.
// Returns null, or what went wrong with the launch.
const char* rms_norm(DType dtype, void* out, const void* x, const void* weight, int64_t rows,
                     int64_t width, float eps, void* stream);

}  // namespace wheelyard_kernels::gpu
