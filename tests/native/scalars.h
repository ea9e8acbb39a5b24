// The 16-bit types by the compiler's own conversions, independent of the kernels'.
#pragma once

#include <bit>
#include <type_traits>

#include "calls.h"

namespace wheelyard_kernels {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

inline double widened(float value) { return value; }
inline double widened(Float16 value) { return static_cast<float>(std::bit_cast<Half>(value.bits)); }
inline double widened(BFloat16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

// Towards zero for bfloat16, which is enough to make inputs.
template <typename T>
T rounded(float value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {std::bit_cast<uint16_t>(static_cast<Half>(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16)};
  } else {
    return value;
  }
}

}  // namespace wheelyard_kernels
