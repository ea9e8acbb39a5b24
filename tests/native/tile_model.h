// AMX's tile instructions in software, as Intel's manual defines them. Included before a kernel, it
// takes the place of the intrinsics.
#pragma once

#include <immintrin.h>

#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace tile_model {

struct Config {
  uint8_t palette, start_row, reserved[14];
  uint16_t bytes[16];
  uint8_t rows[16];
};

inline Config config;
inline uint32_t tiles[8][16][16];

inline void configure(const void* from) {
  std::memcpy(&config, from, sizeof config);
  assert(config.palette == 1 && config.start_row == 0);
  for (int tile = 0; tile < 16; ++tile) {
    assert(config.rows[tile] <= (tile < 8 ? 16 : 0) && config.bytes[tile] <= 64);
    assert((config.rows[tile] == 0) == (config.bytes[tile] == 0));
  }
  [[maybe_unused]] static const int once = std::puts("tiles were used");
}

inline auto& configured(int tile) {
  assert(config.palette == 1 && config.rows[tile]);
  return tiles[tile];
}

inline void zero(int tile) { std::memset(configured(tile), 0, sizeof tiles[tile]); }

inline void load(int tile, const void* from, long stride) {
  zero(tile);
  for (int row = 0; row < config.rows[tile]; ++row) {
    std::memcpy(tiles[tile][row], static_cast<const char*>(from) + row * stride,
                config.bytes[tile]);
  }
}

inline void store(int tile, void* to, long stride) {
  for (int row = 0; row < config.rows[tile]; ++row) {
    std::memcpy(static_cast<char*>(to) + row * stride, configured(tile)[row], config.bytes[tile]);
  }
}

inline void multiply(int sums, int left, int right) {
  assert(sums != left && sums != right && left != right);
  assert(config.rows[sums] == config.rows[left] && config.bytes[sums] == config.bytes[right]);
  assert(config.bytes[left] / 4 == config.rows[right]);
  const auto as_float = [](uint32_t bits) { return __builtin_bit_cast(float, bits); };
  for (int m = 0; m < config.rows[sums]; ++m) {
    for (int k = 0; k < config.rows[right]; ++k) {
      for (int n = 0; n < config.bytes[sums] / 4; ++n) {
        const uint32_t a = configured(left)[m][k], b = configured(right)[k][n];
        const float sum = as_float(configured(sums)[m][n]) + as_float(a << 16) * as_float(b << 16) +
                          as_float(a & 0xffff0000) * as_float(b & 0xffff0000);
        tiles[sums][m][n] = __builtin_bit_cast(uint32_t, sum);
      }
    }
  }
}

}  // namespace tile_model

#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbf16ps
#define _tile_loadconfig tile_model::configure
#define _tile_release() (tile_model::config = {})
#define _tile_loadd tile_model::load
#define _tile_stored tile_model::store
#define _tile_zero tile_model::zero
#define _tile_dpbf16ps tile_model::multiply
