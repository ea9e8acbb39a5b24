// Conversions, wide loads and sums, for every kernel.
#pragma once

#include <algorithm>
#include <cstring>
#include <gpu/platform.cuh>

#include "gpu/kernels.h"

namespace wheelyard_kernels::gpu {

constexpr int kThreads = 256;
// Shuffles stay within this many lanes, which is right whether a warp has 32 or 64.
constexpr int kLanes = 32;
constexpr int kWideBytes = 16;

#ifndef KERNELS_MOST_BLOCKS
#define KERNELS_MOST_BLOCKS (1 << 20)  // HIP allows 2^32 threads
#endif

// For kernels that loop over what is left.
inline unsigned blocks_for(int64_t count, int64_t most = KERNELS_MOST_BLOCKS) {
  return std::min<int64_t>({count, most, KERNELS_MOST_BLOCKS});
}

template <typename... Pointers>
bool are_wide(int64_t row_bytes, Pointers... pointers) {
  return (row_bytes | ... | reinterpret_cast<uintptr_t>(pointers)) % kWideBytes == 0;
}

__device__ inline float to_float(float value) { return value; }
__device__ inline float to_float(Float16 value) { return half_to_float(value.bits); }
__device__ inline float to_float(BFloat16 value) {
  return __uint_as_float(uint32_t{value.bits} << 16);
}

__device__ inline void assign(float& to, float value) { to = value; }
__device__ inline void assign(Float16& to, float value) { to.bits = float_to_half(value); }
__device__ inline void assign(BFloat16& to, float value) {
  const uint32_t bits = __float_as_uint(value);
  to.bits = value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}

// Its alignment lets the compiler move it with as few instructions as there can be.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < kWideBytes ? sizeof(T) * kCount : kWideBytes) Pack {
  T at[kCount];
};

template <int kCount, typename T>
__device__ Pack<T, kCount> load(const T* from) {
  return *reinterpret_cast<const Pack<T, kCount>*>(from);
}

template <int kCount, typename T>
__device__ void store(T* to, const Pack<T, kCount>& pack) {
  if constexpr (sizeof pack % kWideBytes == 0) {
    uint4 words[sizeof pack / kWideBytes];
    memcpy(words, &pack, sizeof pack);
    for (size_t i = 0; i < sizeof pack / kWideBytes; ++i)
      store_wide(reinterpret_cast<uint4*>(to) + i, words[i]);
  } else {
    *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
  }
}

// Over the lanes whose numbers are equal modulo `stride`.
__device__ inline float lane_sum(float value, int stride = 1) {
#pragma unroll
  for (int distance = kLanes / 2; distance >= stride; distance /= 2) {
    value += shuffle_xor(value, distance);
  }
  return value;
}

// The value at `place` of a word, plus kNibbleBias. That is cheaper than converting an integer.
constexpr float kNibbleBias = 0x1p23f;
__device__ inline float biased_nibble(uint32_t word, int place) {
  return __uint_as_float(0x4b000000 | (word >> (place / 2 * 4 + place % 2 * 16) & 15));
}

}  // namespace wheelyard_kernels::gpu
