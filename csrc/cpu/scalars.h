// 16-bit floating-point storage types. All arithmetic is done in float.
#pragma once

#include <cstdint>
#include <cstring>

namespace wheelyard_kernels::cpu {

template <typename To, typename From>
inline To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

struct BFloat16 {
  uint16_t bits;

  explicit BFloat16(float value) {
    const uint32_t wide = bit_cast<uint32_t>(value);
    const uint32_t to_nearest_even = 0x7fff + ((wide >> 16) & 1);
    bits = value != value ? 0x7fc0 : (wide + to_nearest_even) >> 16;
  }

  explicit operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  explicit Float16(float value) {
    const uint32_t wide = bit_cast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7fffffff;
    uint32_t narrow;
    if (magnitude >= kTooLarge) {
      narrow = value != value ? 0x7e00 : 0x7c00;
    } else if (magnitude < kSmallestNormal) {
      // In 0.5 + x, the last bit of a float is worth 2^-24, as it is in a subnormal half.
      narrow = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
    } else {
      const uint32_t to_nearest_even = 0xfff + ((magnitude >> 13) & 1);
      narrow = (magnitude - kBiasDifference + to_nearest_even) >> 13;
    }
    bits = narrow | ((wide >> 16) & 0x8000);
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fff;
    uint32_t wide = (magnitude << 13) + kBiasDifference;
    if (magnitude >= 0x7c00) wide |= 0x7f800000;
    if (magnitude < 0x400) wide = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    return bit_cast<float>(wide | (uint32_t{bits} & 0x8000) << 16);
  }

 private:
  // As the bits of a float.
  static constexpr uint32_t kBiasDifference = (127 - 15) << 23;
  static constexpr uint32_t kSmallestNormal = (127 - 14) << 23;
  static constexpr uint32_t kTooLarge = (127 + 16) << 23;
};

}  // namespace wheelyard_kernels::cpu
