#include "cpu/kernels.h"
#include "cpu/vector.h"

namespace wheelyard_kernels::cpu {
namespace {

// e^-x as 2^n * e^r with |r| <= ln(2) / 2, from as many terms of the series as T can show.
template <typename T>
KERNELS_INLINE Floats exp_of_negated(Floats x) {
  constexpr float kLog2e = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  // Adding this rounds to an integer, and leaves it in the low bits with a float's bias.
  constexpr float kShift = 0x1.8p23f + 127;
  x = x < 87.f ? x : 87.f;
  x = x > -89.f ? x : -89.f;  // where 2^n is infinite
  const Floats shifted = kShift - x * kLog2e, n = shifted - kShift;
  const Floats r =
      sizeof(T) == 4 ? (-x - n * kLn2High) - n * kLn2Low : -x - n * (kLn2High + kLn2Low);
  constexpr float kTerms[] = {1, 1, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f};
  constexpr int kDegree = sizeof(T) == 4 ? 6 : 4;
  Floats series = splat(kTerms[kDegree]);
  for (int power = kDegree - 1; power >= 0; --power) series = series * r + kTerms[power];
  return series * (Floats)((Words)shifted << 23);
}

template <typename T>
__attribute__((flatten)) void activate(const SiluAndMul call, int64_t row) {
  const T* gate = static_cast<const T*>(call.x) + row * 2 * call.width;
  const T* up = gate + call.width;
  T* out = static_cast<T*>(call.out) + row * call.width;
  for_each_vector(call.width, [=](int64_t at, int64_t count) {
    prefetch(gate + at);
    prefetch(up + at);
    prefetch(out + at);
    const Floats x = load(gate + at, count);
    store(out + at, divide<T>(x, 1 + exp_of_negated<T>(x)) * load(up + at, count), count);
  });
}

}  // namespace

void run(const SiluAndMul& call, Parallel parallel) {
  with_type(call.dtype, [&](auto type) {
    parallel(call.rows, grain_for(2 * call.width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) activate<decltype(type)>(call, row);
    });
  });
}

}  // namespace wheelyard_kernels::cpu
