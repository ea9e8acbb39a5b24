// Ways to multiply packed 4-bit values by activations. Each gives the sum of x * (kOffset + q),
// with no rounding of either. The zero point and the scale are applied afterwards, once for each
// group.
#pragma once

#include "cpu/vector.h"

namespace wheelyard_kernels::cpu {

// For any CPU and dtype. A step is one input.
struct FloatProducts {
  using Activation = float;
  static constexpr int kSteps = 8;
  static constexpr float kOffset = 0;

  // A value is masked where it lies, so it is up to 16^3 too large. The activation makes up for it.
  static KERNELS_INLINE Floats prepare(Floats x, int64_t first) {
    static constexpr float kFactors[] = {
        1, 1, 0x1p-4f, 0x1p-4f, 0x1p-8f, 0x1p-8f, 0x1p-12f, 0x1p-12f,
        1, 1, 0x1p-4f, 0x1p-4f, 0x1p-8f, 0x1p-8f, 0x1p-12f, 0x1p-12f,
    };
    return x * load(kFactors + first % 8);
  }

  static KERNELS_INLINE Floats unpack(Words words, int step) {
    return to_floats(words >> step % 2 * 16 & 15u << step / 2 * 4);
  }

  static KERNELS_INLINE Floats add(Floats sum, Floats weights, const float* x, int step) {
    return sum + weights * x[step];
  }
};

#if defined(__AVX512BF16__)
// A step is two inputs. Within the bits of the bfloat16 128, a 4-bit value adds itself.
struct BFloat16Products {
  using Activation = BFloat16;
  static constexpr int kSteps = 4;
  static constexpr float kOffset = 128;

  static KERNELS_INLINE Words unpack(Words words, int step) {
    return (words >> 4 * step & 0x000f000f) | 0x43004300;
  }

  static KERNELS_INLINE Floats add(Floats sum, Words weights, const BFloat16* x, int step) {
    const Words pair = read<uint32_t>(x + 2 * step) + Words{};
    return (Floats)_mm512_dpbf16_ps((__m512)sum, (__m512bh)weights, (__m512bh)pair);
  }
};
#endif

}  // namespace wheelyard_kernels::cpu
