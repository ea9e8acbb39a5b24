// The same block on AMX, sixteen rows at a time.
#pragma once

#include "cpu/awq_block.h"

namespace wheelyard_kernels::cpu {

constexpr int kTileRows = 16;

struct alignas(64) TileConfig {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t bytes_per_row[16] = {64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16};
};

// gcc's tile intrinsics do not tell it which memory they read.
KERNELS_INLINE void expose(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// Tiles 0 to 3 hold the products, 4 the activations, and 5 and 6 the weights. Returns the rows
// done.
inline int64_t multiply_on_tiles(const Block<BFloat16Products>& block, int64_t rows) {
  constexpr int kLargestGroup = 128, kInputs = 32, kStride = 4 * kTile;
  rows -= rows % kTileRows;
  if (rows == 0) return 0;
  const TileConfig config;
  expose(&config);
  _tile_loadconfig(&config);
  alignas(64) uint32_t pairs[kLargestGroup / 2][kTile];
  alignas(64) float products[kTileRows][kTile];
  for (int64_t index = 0; index < block.groups; ++index) {
    const uint32_t* words = block.words + index * block.group / kPerWord * kTile;
    for (int pair = 0; pair < block.group / 2; ++pair) {
      for (int column = 0; column < kTile; column += kLanes) {
        const Words packed = read<Words>(words + pair / 4 * kTile + column);
        write(&pairs[pair][column], BFloat16Products::unpack(packed, pair % 4));
      }
    }
    expose(pairs);
    for (int64_t row = 0; row < rows; row += kTileRows) {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
      for (int input = 0; input < block.group; input += kInputs) {
        _tile_loadd(4, block.x + row * block.inputs + index * block.group + input,
                    2 * block.inputs);
        _tile_loadd(5, &pairs[input / 2][0], kStride);
        _tile_dpbf16ps(0, 4, 5);
        _tile_loadd(6, &pairs[input / 2][16], kStride);
        _tile_dpbf16ps(1, 4, 6);
        _tile_loadd(5, &pairs[input / 2][32], kStride);
        _tile_dpbf16ps(2, 4, 5);
        _tile_loadd(6, &pairs[input / 2][48], kStride);
        _tile_dpbf16ps(3, 4, 6);
      }
      _tile_stored(0, &products[0][0], kStride);
      _tile_stored(1, &products[0][16], kStride);
      _tile_stored(2, &products[0][32], kStride);
      _tile_stored(3, &products[0][48], kStride);
      expose(products);
      for (int column = 0; column < kTile; column += kLanes) {
        block.add_group<kTileRows>(index, row, column,
                                   [&](int each) { return load(&products[each][column]); });
      }
    }
  }
  _tile_release();
  return rows;
}

}  // namespace wheelyard_kernels::cpu
