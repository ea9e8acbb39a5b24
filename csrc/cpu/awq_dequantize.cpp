#include "cpu/kernels.h"
#include "cpu/vector.h"

namespace wheelyard_kernels::cpu {
namespace {

// The 4-bit values of `count` columns from `first` on.
KERNELS_INLINE Floats columns(const uint32_t* row, int64_t first, int64_t count) {
  Words lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  const Words place = lanes + static_cast<uint32_t>(first % 8);
  Words words = row[first / 8] + Words{};
  if (count > 8) words = lanes < 8 ? words : row[first / 8 + 1];
  return to_floats(words >> ((place & 6) * 2 + (place & 1) * 16) & 15);
}

template <typename T>
__attribute__((flatten)) void dequantize(const AwqDequantize call, int64_t input) {
  const int64_t group = input / call.group;
  const uint32_t* values = call.qweight + input * call.outputs / 8;
  const uint32_t* zeros = call.qzeros + group * call.outputs / 8;
  const Float16* scales = call.scales + group * call.outputs;
  T* out = static_cast<T*>(call.out) + input * call.outputs;
  for_each_vector(call.outputs, [=](int64_t at, int64_t count) {
    const Floats steps = columns(values, at, count) - columns(zeros, at, count);
    store(out + at, steps * load(scales + at, count), count);
  });
}

}  // namespace

void run(const AwqDequantize& call, Parallel parallel) {
  with_type(call.dtype, [&](auto type) {
    parallel(call.inputs, grain_for(call.outputs), [&](int64_t begin, int64_t end) {
      for (int64_t input = begin; input < end; ++input) dequantize<decltype(type)>(call, input);
    });
  });
}

}  // namespace wheelyard_kernels::cpu
