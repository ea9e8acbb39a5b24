#include <cmath>

#include "cpu/kernels.h"
#include "cpu/vector.h"

namespace wheelyard_kernels::cpu {
namespace {

// Separate sums keep the multipliers busy, and rounding errors small.
constexpr int kSums = 4;

template <typename Load>
KERNELS_INLINE float sum_of_squares(int64_t width, Load load_at) {
  Floats sums[kSums] = {};
  int64_t first = 0;
  for (; first + kSums * kLanes <= width; first += kSums * kLanes) {
    for (int part = 0; part < kSums; ++part) {
      const Floats values = load_at(first + part * kLanes, kLanes);
      sums[part] += values * values;
    }
  }
  for_each_vector(width - first, [&](int64_t offset, int64_t count) {
    const Floats values = load_at(first + offset, count);
    sums[0] += values * values;
  });
  return total(sums[0] + sums[1] + sums[2] + sums[3]);
}

template <typename T>
__attribute__((flatten)) void normalize(const RmsNorm call, int64_t row) {
  const int64_t width = call.width;
  const T* x = static_cast<const T*>(call.x) + row * width;
  const T* weight = static_cast<const T*>(call.weight);
  T* out = static_cast<T*>(call.out) + row * width;
  float squares;
  if (call.residual) {
    const T* residual = static_cast<const T*>(call.residual) + row * width;
    T* sum = static_cast<T*>(call.sum) + row * width;
    squares = sum_of_squares(width, [=](int64_t at, int64_t count) {
      store(sum + at, load(x + at, count) + load(residual + at, count), count);
      return load(sum + at, count);  // rounded, as the next layer will see it
    });
    x = sum;
  } else {
    squares = sum_of_squares(width, [=](int64_t at, int64_t count) { return load(x + at, count); });
  }
  const float scale = 1 / std::sqrt(squares / width + call.eps);
  for_each_vector(width, [=](int64_t at, int64_t count) {
    store(out + at, load(x + at, count) * scale * load(weight + at, count), count);
  });
}

}  // namespace

void run(const RmsNorm& call, Parallel parallel) {
  with_type(call.dtype, [&](auto type) {
    parallel(call.rows, grain_for(call.width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) normalize<decltype(type)>(call, row);
    });
  });
}

}  // namespace wheelyard_kernels::cpu
