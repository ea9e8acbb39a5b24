#include "gpu/common.cuh"

namespace wheelyard_kernels::gpu {
namespace {

__device__ float block_sum(float value) {
  __shared__ float parts[kThreads / kLanes];
  value = lane_sum(value);
  if (threadIdx.x % kLanes == 0) parts[threadIdx.x / kLanes] = value;
  __syncthreads();
  float sum = 0;
  for (float part : parts) sum += part;
  __syncthreads();  // before the next row overwrites them
  return sum;
}

// A block for each row. Its second pass reads what the same thread has just brought into the cache.
template <typename T, int kCount>
__global__ void __launch_bounds__(kThreads) rms_norm(const RmsNorm call) {
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const int64_t start = row * call.width;
    float squares = 0;
    for (int64_t at = threadIdx.x * kCount; at < call.width; at += kThreads * kCount) {
      auto x = load<kCount>(static_cast<const T*>(call.x) + start + at);
      if (call.residual) {
        const auto residual = load<kCount>(static_cast<const T*>(call.residual) + start + at);
        for (int i = 0; i < kCount; ++i)
          assign(x.at[i], to_float(x.at[i]) + to_float(residual.at[i]));
        store(static_cast<T*>(call.sum) + start + at, x);
      }
      for (int i = 0; i < kCount; ++i) squares += to_float(x.at[i]) * to_float(x.at[i]);
    }
    const float scale = rsqrtf(block_sum(squares) / call.width + call.eps);
    const T* source = static_cast<const T*>(call.residual ? call.sum : call.x) + start;
    for (int64_t at = threadIdx.x * kCount; at < call.width; at += kThreads * kCount) {
      auto x = load<kCount>(source + at);
      const auto weight = load<kCount>(static_cast<const T*>(call.weight) + at);
      for (int i = 0; i < kCount; ++i)
        assign(x.at[i], to_float(x.at[i]) * scale * to_float(weight.at[i]));
      store(static_cast<T*>(call.out) + start + at, x);
    }
  }
}

}  // namespace

const char* run(const RmsNorm& call, void* stream) {
  const char* error = nullptr;
  with_type(call.dtype, [&](auto type) {
    using T = decltype(type);
    const bool is_wide =
        are_wide(call.width * sizeof(T), call.out, call.sum, call.x, call.residual, call.weight);
    const auto kernel = is_wide ? rms_norm<T, kWideBytes / sizeof(T)> : rms_norm<T, 1>;
    error = launch(kernel, blocks_for(call.rows), kThreads, stream, call);
  });
  return error;
}

}  // namespace wheelyard_kernels::gpu
