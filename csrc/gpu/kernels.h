#pragma once

#include "calls.h"

namespace wheelyard_kernels::gpu {

// Each starts one kernel on a stream of the current device, and neither allocates nor waits, so a
// graph can capture it. They return null, or what went wrong with the launch.
const char* run(const RmsNorm& call, void* stream);
const char* run(const SiluAndMul& call, void* stream);
const char* run(const AwqLinear& call, void* stream);
const char* run(const AwqExpand& call, void* stream);
const char* run(const AwqDequantize& call, void* stream);

}  // namespace wheelyard_kernels::gpu
