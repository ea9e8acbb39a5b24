// For a few rows, where the time goes to reading the weights.
#include "gpu/common.cuh"

namespace wheelyard_kernels::gpu {
namespace {

constexpr int kTile = AwqWeights::kTile, kPerWord = AwqWeights::kPerWord;
// A thread takes 4 columns, which is one wide load. A block takes only 16, so that even a small
// layer gives work to every multiprocessor, and its threads share the inputs.
constexpr int kColumns = 4, kAcross = 4, kBlockColumns = kColumns * kAcross;
constexpr int kInputs = 32;  // of the smallest group

// Adds the products of kInputs inputs, from `first` on, for this thread's columns.
template <typename T, int kRows>
__device__ void add_products(const AwqLinear& call, int64_t first_row, int64_t column, int first,
                             float (&sums)[kRows][kColumns]) {
  const AwqWeights& weights = call.weights;
  const int inputs = weights.inputs;
  const int64_t tile = column / kTile, place = column % kTile;
  const int64_t group = (tile * (inputs / weights.group) + first / weights.group) * kTile + place;
  const auto zeros = load<kColumns>(weights.zeros + group);
  const auto scales = load<kColumns>(weights.scales + group);
  Pack<uint32_t, kColumns> words[kInputs / kPerWord];
#pragma unroll
  for (int word = 0; word < kInputs / kPerWord; ++word) {
    words[word] =
        load<kColumns>(weights.words + ((tile * inputs + first) / kPerWord + word) * kTile + place);
  }
  float products[kRows][kColumns] = {};
#pragma unroll
  for (int word = 0; word < kInputs / kPerWord; ++word) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      // Past the last row, that row is computed again and not stored.
      const int64_t index = first_row + row < call.rows ? first_row + row : call.rows - 1;
      const auto x =
          load<kPerWord>(static_cast<const T*>(call.x) + index * inputs + first + word * kPerWord);
#pragma unroll
      for (int input = 0; input < kPerWord; ++input) {
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          const float steps = biased_nibble(words[word].at[i], input) - (kNibbleBias + zeros.at[i]);
          products[row][i] += steps * to_float(x.at[input]);
        }
      }
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kColumns; ++i) sums[row][i] += products[row][i] * to_float(scales.at[i]);
  }
}

template <typename T, int kRows>
__global__ void __launch_bounds__(kThreads) awq_linear(const AwqLinear call) {
  __shared__ float parts[kThreads / kLanes][kRows][kBlockColumns];
  const int own = threadIdx.x % kAcross * kColumns;
  const int64_t first_column = int64_t{blockIdx.x} * kBlockColumns;
  for (int64_t first_row = blockIdx.y * kRows; first_row < call.rows;
       first_row += gridDim.y * kRows) {
    float sums[kRows][kColumns] = {};
    constexpr int kStride = kThreads / kAcross * kInputs;
    for (int first = threadIdx.x / kAcross * kInputs; first < call.weights.inputs;
         first += kStride) {
      add_products<T>(call, first_row, first_column + own, first, sums);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        const float sum = lane_sum(sums[row][i], kAcross);
        if (threadIdx.x % kLanes < kAcross) parts[threadIdx.x / kLanes][row][own + i] = sum;
      }
    }
    __syncthreads();
    const int row = threadIdx.x / kBlockColumns, place = threadIdx.x % kBlockColumns;
    const int64_t column = first_column + place;
    if (row < kRows && first_row + row < call.rows && column < call.weights.outputs) {
      float total = call.bias ? call.bias[column] : 0;
      for (const auto& part : parts) total += part[row][place];
      assign(static_cast<T*>(call.out)[(first_row + row) * call.weights.outputs + column], total);
    }
    __syncthreads();  // before the next rows overwrite the parts
  }
}

}  // namespace

const char* run(const AwqLinear& call, void* stream) {
  const AwqWeights& weights = call.weights;
  if (!are_wide(0, call.x, weights.words, weights.zeros, weights.scales))
    return "an input is not aligned";
  const char* error = nullptr;
  with_type(call.dtype, [&](auto type) {
    using T = decltype(type);
    const int rows = call.rows == 1 ? 1 : 4;
    const dim3 blocks((weights.outputs - 1) / kBlockColumns + 1,
                      blocks_for((call.rows - 1) / rows + 1, 1024));
    error = launch(rows == 1 ? awq_linear<T, 1> : awq_linear<T, 4>, blocks, kThreads, stream, call);
  });
  return error;
}

}  // namespace wheelyard_kernels::gpu
