#pragma once

#include <functional>

#include "calls.h"

namespace wheelyard_kernels::cpu {

using Task = std::function<void(int64_t begin, int64_t end)>;
// Shares the items [0, count) among threads, giving none fewer than `grain`.
using Parallel = void (*)(int64_t count, int64_t grain, const Task& task);

void run(const RmsNorm& call, Parallel parallel);
void run(const SiluAndMul& call, Parallel parallel);
void run(const AwqLinear& call, Parallel parallel);
void run(const AwqDequantize& call, Parallel parallel);

// The number of items of this size that is worth waking a thread for.
inline int64_t grain_for(int64_t elements) { return (int64_t{1} << 15) / elements + 1; }

}  // namespace wheelyard_kernels::cpu
