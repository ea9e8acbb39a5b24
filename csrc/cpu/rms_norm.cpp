#include "cpu/rms_norm.h"

#include <cmath>

#include "cpu/scalars.h"

namespace wheelyard_kernels::cpu {
namespace {

// Separate sums let the compiler vectorize the loop, and keep rounding errors small.
constexpr int kLanes = 32;

template <typename T>
float sum_of_squares(const T* row, int64_t width) {
  float lanes[kLanes] = {};
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const float value = static_cast<float>(row[column + lane]);
      lanes[lane] += value * value;
    }
  }
  float sum = 0;
  for (; column < width; ++column) {
    const float value = static_cast<float>(row[column]);
    sum += value * value;
  }
  for (float lane : lanes) sum += lane;
  return sum;
}

template <typename T>
void normalize(void* out, const void* x, const void* weight, int64_t begin, int64_t end,
               int64_t width, float eps) {
  const T* weights = static_cast<const T*>(weight);
  for (int64_t index = begin; index < end; ++index) {
    const T* row = static_cast<const T*>(x) + index * width;
    T* result = static_cast<T*>(out) + index * width;
    const float scale = 1 / std::sqrt(sum_of_squares(row, width) / width + eps);
    for (int64_t column = 0; column < width; ++column) {
      result[column] =
          T(static_cast<float>(row[column]) * scale * static_cast<float>(weights[column]));
    }
  }
}

}  // namespace

void rms_norm(DType dtype, void* out, const void* x, const void* weight, int64_t begin, int64_t end,
              int64_t width, float eps) {
  const auto kernel = dtype == DType::kFloat32   ? normalize<float>
                      : dtype == DType::kFloat16 ? normalize<Float16>
                                                 : normalize<BFloat16>;
  kernel(out, x, weight, begin, end, width, eps);
}

}  // namespace wheelyard_kernels::cpu
