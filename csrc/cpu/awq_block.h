// Some rows of activations against one tile of weights: the unit of a thread's work.
#pragma once

#include "cpu/awq_products.h"

namespace wheelyard_kernels::cpu {

constexpr int kTile = AwqWeights::kTile;
constexpr int kPerWord = AwqWeights::kPerWord;

template <typename Products>
struct Block {
  const typename Products::Activation* x;  // [rows][inputs]
  const float* group_sums;                 // [rows][groups], of x
  const uint32_t* words;
  const uint8_t* zeros;
  const Float16* scales;
  float* totals;  // [rows][kTile]
  int64_t inputs, groups;
  int group;

  // Adds a group's products to the totals of some rows, for one vector of columns.
  template <int kRows, typename Product>
  KERNELS_INLINE void add_group(int64_t index, int64_t first_row, int column,
                                Product product) const {
    const Floats scale = load(scales + index * kTile + column);
    const Floats zero = load(zeros + index * kTile + column) + Products::kOffset;
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      float* to = totals + (first_row + row) * kTile + column;
      const float sum = group_sums[(first_row + row) * groups + index];
      store(to, load(to) + scale * (product(row) - zero * sum));
    }
  }
};

constexpr int kMostRows = kRegisters == 32 ? 6 : 4;

// With all sums in registers. Each unpacked vector serves every row.
template <int kRows, typename Products>
__attribute__((noinline, flatten)) void multiply_rows(const Block<Products> block,
                                                      int64_t first_row) {
  constexpr int kVectors = kRegisters == 32 || kRows <= 2 ? 4 : 2;
  // A single row has too few sums to hide the latency of an addition.
  constexpr int kChains = kRows == 1 ? 2 : 1;
  for (int64_t index = 0; index < block.groups; ++index) {
    prefetch<512>(block.scales + index * kTile);
    prefetch<512>(block.scales + index * kTile + kTile / 2);
    prefetch<256>(block.zeros + index * kTile);
    for (int column = 0; column < kTile; column += kVectors * kLanes) {
      Floats sums[kChains][kRows][kVectors] = {};
      const int64_t first = index * block.group;
      const uint32_t* words = block.words + first / kPerWord * kTile + column;
      const auto* x = block.x + first_row * block.inputs + first;
      for (int left = block.group; left > 0; left -= kPerWord, words += kTile, x += kPerWord) {
        for (int line = 0; line < kVectors * kLanes && first_row == 0; line += 16) {
          prefetch<8192>(words + line);
        }
#pragma GCC unroll 8
        for (int step = 0; step < Products::kSteps; ++step) {
          // Otherwise the compiler holds the words in registers, and has to spill the sums.
          if (kRows > 2) asm volatile("" : "+r"(words));
#pragma GCC unroll 4
          for (int vector = 0; vector < kVectors; ++vector) {
            const auto weights = Products::unpack(read<Words>(words + vector * kLanes), step);
#pragma GCC unroll 8
            for (int row = 0; row < kRows; ++row) {
              Floats& sum = sums[step % kChains][row][vector];
              sum = Products::add(sum, weights, x + row * block.inputs, step);
            }
          }
        }
      }
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        block.template add_group<kRows>(index, first_row, column + vector * kLanes, [&](int row) {
          return kChains == 1 ? sums[0][row][vector]
                              : sums[0][row][vector] + sums[kChains - 1][row][vector];
        });
      }
    }
  }
}

// The rows [first, end), in passes of nearly equal size.
template <int kRows = kMostRows, typename Products>
void multiply(const Block<Products>& block, int64_t first, int64_t end) {
  const auto next_size = [&] {
    const int64_t passes = (end - first + kMostRows - 1) / kMostRows;
    return passes ? (end - first + passes - 1) / passes : 0;
  };
  for (; next_size() == kRows; first += kRows) multiply_rows<kRows>(block, first);
  if constexpr (kRows > 1) multiply<kRows - 1>(block, first, end);
}

}  // namespace wheelyard_kernels::cpu
