#include "gpu/common.cuh"

namespace wheelyard_kernels::gpu {
namespace {

// Blocks are spread over the columns too, so that a single row uses many of them.
template <typename T, int kCount>
__global__ void __launch_bounds__(kThreads) silu_and_mul(const SiluAndMul call) {
  const int64_t first = (int64_t{blockIdx.y} * kThreads + threadIdx.x) * kCount;
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const T* x = static_cast<const T*>(call.x) + row * 2 * call.width;
    for (int64_t at = first; at < call.width; at += int64_t{gridDim.y} * kThreads * kCount) {
      auto gate = load<kCount>(x + at);
      const auto up = load<kCount>(x + call.width + at);
      for (int i = 0; i < kCount; ++i) {
        const float value = to_float(gate.at[i]);
        assign(gate.at[i], value / (1 + expf(-value)) * to_float(up.at[i]));
      }
      store(static_cast<T*>(call.out) + row * call.width + at, gate);
    }
  }
}

}  // namespace

const char* run(const SiluAndMul& call, void* stream) {
  const char* error = nullptr;
  with_type(call.dtype, [&](auto type) {
    using T = decltype(type);
    constexpr int kCount = kWideBytes / sizeof(T);
    const bool is_wide = are_wide(call.width * sizeof(T), call.out, call.x);
    const dim3 blocks(blocks_for(call.rows),
                      blocks_for((call.width - 1) / (kThreads * kCount) + 1, 1024));
    error = launch(is_wide ? silu_and_mul<T, kCount> : silu_and_mul<T, 1>, blocks, kThreads, stream,
                   call);
  });
  return error;
}

}  // namespace wheelyard_kernels::gpu
