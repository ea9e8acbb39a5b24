// The vector layer: the compiler's own vector types, as wide as this build's instructions.
#pragma once

#include <cstring>
#include <type_traits>

#include "calls.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define KERNELS_INLINE inline __attribute__((always_inline))

namespace wheelyard_kernels::cpu {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

// A cast between two of one size keeps the bits.
typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Shorts __attribute__((vector_size(2 * kLanes)));

template <typename Vector>
KERNELS_INLINE Vector read(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector>
KERNELS_INLINE void write(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// The hardware does not fetch across a page's end, nor far enough ahead of a loop that computes.
template <int kBytesAhead = 2048>
KERNELS_INLINE void prefetch(const void* place) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(place) + kBytesAhead));
}

// As exactly as T can show.
template <typename T>
KERNELS_INLINE Floats divide(Floats top, Floats bottom) {
#if defined(__AVX512F__)
  if (std::is_same_v<T, BFloat16>) return top * (Floats)_mm512_rcp14_ps((__m512)bottom);
#endif
  return top / bottom;
}

KERNELS_INLINE Floats splat(float value) { return value - Floats{}; }

KERNELS_INLINE Floats to_floats(Words small) {
  return __builtin_convertvector((Ints)small, Floats);
}

// gcc would widen half a vector at a time.
KERNELS_INLINE Words widen(const void* shorts) {
#if defined(__AVX512F__)
  return (Words)_mm512_cvtepu16_epi32(read<__m256i>(shorts));
#elif defined(__AVX2__)
  return (Words)_mm256_cvtepu16_epi32(read<__m128i>(shorts));
#elif defined(__aarch64__)
  return (Words)vmovl_u16(read<uint16x4_t>(shorts));
#else
  return (Words)_mm_unpacklo_epi16(_mm_cvtsi64_si128(read<int64_t>(shorts)), __m128i{});
#endif
}

KERNELS_INLINE Floats load(const uint8_t* from) {
#if defined(__AVX512F__)
  return to_floats((Words)_mm512_cvtepu8_epi32(read<__m128i>(from)));
#elif defined(__AVX2__)
  return to_floats((Words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(from))));
#else
  return to_floats(Words{from[0], from[1], from[2], from[3]});
#endif
}

KERNELS_INLINE Floats load(const float* from) { return read<Floats>(from); }
KERNELS_INLINE void store(float* to, Floats values) { write(to, values); }

KERNELS_INLINE Floats load(const BFloat16* from) { return (Floats)(widen(from) << 16); }

KERNELS_INLINE void store(BFloat16* to, Floats values) {
#if defined(__AVX512BF16__)
  write(to, _mm512_cvtneps_pbh((__m512)values));
#else
  const Words bits = (Words)values;
  const Words to_nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  write(to, __builtin_convertvector(values == values ? to_nearest_even : 0x7fc0, Shorts));
#endif
}

// As the bits of a float.
constexpr uint32_t kHalfBias = (127 - 15) << 23;
constexpr uint32_t kSmallestNormalHalf = (127 - 14) << 23;
constexpr uint32_t kTooLargeForHalf = (127 + 16) << 23;

KERNELS_INLINE Floats load(const Float16* from) {
#if defined(__AVX512F__)
  return (Floats)_mm512_cvtph_ps(read<__m256i>(from));
#elif defined(__AVX2__)
  return (Floats)_mm256_cvtph_ps(read<__m128i>(from));
#elif defined(__aarch64__)
  return (Floats)vcvt_f32_f16(read<float16x4_t>(from));
#else
  const Words bits = widen(from), magnitude = bits & 0x7fff;
  Words wide = (magnitude << 13) + kHalfBias;
  wide = (Ints)magnitude >= 0x7c00 ? wide | 0x7f800000 : wide;
  wide = (Ints)magnitude < 0x400 ? (Words)(to_floats(magnitude) * 0x1p-24f) : wide;
  return (Floats)(wide | (bits & 0x8000) << 16);
#endif
}

KERNELS_INLINE void store(Float16* to, Floats values) {
#if defined(__AVX512F__)
  write(to, _mm512_cvtps_ph((__m512)values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  write(to, _mm256_cvtps_ph((__m256)values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  write(to, vcvt_f16_f32((float32x4_t)values));
#else
  const Words bits = (Words)values, magnitude = bits & 0x7fffffff;
  Words half = (magnitude - kHalfBias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // In 0.5 + x, the last bit of a float is worth 2^-24, as it is in a subnormal half.
  const Words subnormal = (Words)((Floats)magnitude + 0.5f) - (Words)splat(0.5f);
  half = magnitude < kSmallestNormalHalf ? subnormal : half;
  half = magnitude >= kTooLargeForHalf ? 0x7c00 : half;
  half = values == values ? half : 0x7e00;
  write(to, __builtin_convertvector(half | (bits >> 16 & 0x8000), Shorts));
#endif
}

// These two take `count` elements, of at most kLanes. The other lanes are zero.
template <typename T>
KERNELS_INLINE Floats load(const T* from, int64_t count) {
  if (count == kLanes) return load(from);
  T part[kLanes] = {};
  std::memcpy(part, from, count * sizeof(T));
  return load(part);
}

template <typename T>
KERNELS_INLINE void store(T* to, Floats values, int64_t count) {
  if (count == kLanes) return store(to, values);
  T part[kLanes];
  store(part, values);
  std::memcpy(to, part, count * sizeof(T));
}

// Calls step(first, count) for each vector of a row. Once inlined, only the last has to test count.
template <typename Step>
KERNELS_INLINE void for_each_vector(int64_t size, Step step) {
  int64_t first = 0;
  for (; first + kLanes <= size; first += kLanes) step(first, kLanes);
  if (first < size) step(first, size - first);
}

KERNELS_INLINE float total(Floats values) {
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) values[lane] += values[lane + half];
  }
  return values[0];
}

}  // namespace wheelyard_kernels::cpu
