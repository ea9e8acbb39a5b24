// From 4-bit weights to dense ones. A thread turns one word into eight values, in one store.
#include "gpu/common.cuh"

namespace wheelyard_kernels::gpu {
namespace {

constexpr int kTile = AwqWeights::kTile, kPerWord = AwqWeights::kPerWord;

__device__ int64_t first_item() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ int64_t all_threads() { return int64_t{gridDim.x} * kThreads; }

template <typename T>
__global__ void __launch_bounds__(kThreads) awq_dequantize(const AwqDequantize call) {
  const int64_t per_row = call.outputs / kPerWord;
  for (int64_t index = first_item(); index < call.inputs * per_row; index += all_threads()) {
    const int64_t input = index / per_row;
    const int64_t group =
        static_cast<int>(input) / call.group * per_row + (index - input * per_row);
    const uint32_t word = call.qweight[index], zeros = call.qzeros[group];
    const auto scales = load<kPerWord>(call.scales + group * kPerWord);
    Pack<T, kPerWord> dense;
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) {
      assign(dense.at[i],
             (biased_nibble(word, i) - biased_nibble(zeros, i)) * to_float(scales.at[i]));
    }
    store(static_cast<T*>(call.out) + index * kPerWord, dense);
  }
}

// Neighbouring threads take 4 words of 8 columns, so that loads and stores both fill their sectors.
template <typename T>
__global__ void __launch_bounds__(kThreads) awq_expand(const AwqExpand call) {
  constexpr int kRun = 4;
  const AwqWeights& weights = call.weights;
  const int words = weights.inputs / kPerWord, groups = weights.inputs / weights.group;
  const int place = threadIdx.x / kRun;
  static_assert(kThreads == kRun * kTile);
  const int64_t tile = blockIdx.x, column = tile * kTile + place;
  if (column >= weights.outputs) return;
  for (int index = blockIdx.y * kRun + threadIdx.x % kRun; index < words;
       index += gridDim.y * kRun) {
    const int64_t group = (tile * groups + index * kPerWord / weights.group) * kTile + place;
    const uint32_t word = weights.words[(tile * words + index) * kTile + place];
    const float zero = kNibbleBias + weights.zeros[group], scale = to_float(weights.scales[group]);
    Pack<T, kPerWord> dense;
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) assign(dense.at[i], (biased_nibble(word, i) - zero) * scale);
    store(static_cast<T*>(call.out) + column * weights.inputs + index * kPerWord, dense);
  }
}

}  // namespace

const char* run(const AwqDequantize& call, void* stream) {
  if (!are_wide(0, call.out, call.scales)) return "an input is not aligned";
  const unsigned blocks = blocks_for((call.inputs * call.outputs / kPerWord - 1) / kThreads + 1);
  const char* error = nullptr;
  with_type(call.dtype, [&](auto type) {
    error = launch(awq_dequantize<decltype(type)>, blocks, kThreads, stream, call);
  });
  return error;
}

const char* run(const AwqExpand& call, void* stream) {
  const dim3 blocks((call.weights.outputs - 1) / kTile + 1,
                    blocks_for(call.weights.inputs / 32, 32));
  const char* error = nullptr;
  with_type(call.dtype, [&](auto type) {
    error = launch(awq_expand<decltype(type)>, blocks, kThreads, stream, call);
  });
  return error;
}

}  // namespace wheelyard_kernels::gpu
