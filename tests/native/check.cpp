// Runs the kernels' own source against double precision, on seeded random shapes, without torch.
// Each buffer ends at a page that cannot be touched, so a read or write past it is a crash.
#include <sys/mman.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "scalars.h"

#ifdef ON_GPU
#include "gpu/kernels.h"
#else
#include "cpu/kernels.h"
#endif

using namespace wheelyard_kernels;

namespace {

std::mt19937 generator;
int64_t compared = 0;

int between(int low, int high) { return low + generator() % (high - low + 1); }

template <typename Call>
void run(const Call& call) {
#ifdef ON_GPU
  if (const char* error = gpu::run(call, nullptr)) {
    std::puts(error);
    std::exit(1);
  }
#else
  cpu::run(call, [](int64_t count, int64_t, const cpu::Task& task) {
    task(count / 2, count);
    task(0, count / 2);
  });
#endif
}

template <typename T>
T* guarded(size_t count) {
  constexpr size_t kPage = 1 << 16;
  const size_t bytes = count * sizeof(T), size = (bytes + kPage - 1) / kPage * kPage;
  void* pages = mmap(nullptr, size + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages, size, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xff, size);  // which is not a number, in every type
  return reinterpret_cast<T*>(static_cast<char*>(pages) + size - bytes);
}

template <typename T>
T* random_values(size_t count, float size = 1) {
  T* values = guarded<T>(count);
  std::normal_distribution<float> normal(0, size);
  for (size_t i = 0; i < count; ++i) values[i] = rounded<T>(normal(generator));
  return values;
}

template <typename T>
T* random_bits(size_t count, uint32_t mask = ~0u) {
  T* values = guarded<T>(count);
  for (size_t i = 0; i < count; ++i) values[i] = generator() & mask;
  return values;
}

template <typename T>
void expect(const char* what, T actual, double exact, double noise = 0) {
  const double unit = sizeof(T) == 4 ? 2e-6 : std::is_same_v<T, Float16> ? 0x1.4p-11 : 0x1.4p-8;
  ++compared;
  if (!(std::abs(widened(actual) - exact) <= unit * std::abs(exact) + noise + 1e-7)) {
    std::printf("%s gave %g for %g\n", what, widened(actual), exact);
    std::exit(1);
  }
}

int nibble(uint32_t word, int64_t place) {
  constexpr int kOrder[] = {0, 4, 1, 5, 2, 6, 3, 7};
  return word >> 4 * kOrder[place % 8] & 15;
}

template <typename T>
void check_rms_norm(DType dtype, int64_t rows, int64_t width, bool adds) {
  const T *x = random_values<T>(rows * width), *weight = random_values<T>(width);
  const T* residual = adds ? random_values<T>(rows * width) : nullptr;
  T *out = guarded<T>(rows * width), *sum = adds ? guarded<T>(rows * width) : nullptr;
  run(RmsNorm{dtype, out, sum, x, residual, weight, rows, width, 0.25f});
  for (int64_t i = 0; adds && i < rows * width; ++i)
    expect("add", sum[i], widened(x[i]) + widened(residual[i]));
  for (int64_t start = 0; start < rows * width; start += width) {
    const T* row = (adds ? sum : x) + start;
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += widened(row[i]) * widened(row[i]);
    for (int64_t i = 0; i < width; ++i) {
      expect("rms_norm", out[start + i],
             widened(row[i]) * widened(weight[i]) / std::sqrt(squares / width + 0.25));
    }
  }
}

template <typename T>
void check_silu_and_mul(DType dtype, int64_t rows, int64_t width) {
  const T* x = random_values<T>(rows * 2 * width, between(0, 1) ? 3 : 50);
  T* out = guarded<T>(rows * width);
  run(SiluAndMul{dtype, out, x, rows, width});
  for (int64_t i = 0; i < rows * width; ++i) {
    const double gate = widened(x[i + i / width * width]),
                 up = widened(x[i + (i / width + 1) * width]);
    expect("silu_and_mul", out[i], gate / (1 + std::exp(-gate)) * up);
  }
}

template <typename T>
void check_dequantize(DType dtype, int64_t inputs, int64_t outputs, int group) {
  const auto* values = random_bits<uint32_t>(inputs * outputs / 8);
  const auto* zeros = random_bits<uint32_t>(inputs / group * outputs / 8);
  const auto* scales = random_values<Float16>(inputs / group * outputs);
  T* out = guarded<T>(inputs * outputs);
  run(AwqDequantize{dtype, out, values, zeros, scales, inputs, outputs, group});
  for (int64_t i = 0; i < inputs * outputs; ++i) {
    const int64_t at = i / outputs / group * outputs + i % outputs;
    expect("awq_dequantize", out[i],
           (nibble(values[i / 8], i) - nibble(zeros[at / 8], i)) * widened(scales[at]));
  }
}

template <typename T>
void check_linear(DType dtype, int64_t rows, int64_t inputs, int64_t outputs, int group) {
  const int64_t padded = (outputs + 63) / 64 * 64;
  const AwqWeights weights{random_bits<uint32_t>(padded * inputs / 8),
                           random_bits<uint8_t>(padded * inputs / group, 15),
                           random_values<Float16>(padded * inputs / group, 0.01),
                           inputs,
                           outputs,
                           group};
  std::vector<double> dense(outputs * inputs);
  for (int64_t i = 0; i < outputs * inputs; ++i) {
    const int64_t column = i / inputs, input = column / 64 * inputs + i % inputs;
    const int64_t at = input / group * 64 + column % 64;
    dense[i] = (nibble(weights.words[input / 8 * 64 + column % 64], input) - weights.zeros[at]) *
               widened(weights.scales[at]);
  }
#ifdef ON_GPU
  T* expanded = guarded<T>(outputs * inputs);
  run(AwqExpand{dtype, expanded, weights});
  for (int64_t i = 0; i < outputs * inputs; ++i) expect("awq_expand", expanded[i], dense[i]);
#endif
  const T* x = random_values<T>(rows * inputs);
  const float* bias = between(0, 1) ? random_values<float>(outputs) : nullptr;
  T* out = guarded<T>(rows * outputs);
  run(AwqLinear{dtype, out, x, weights, bias, rows});
  for (int64_t i = 0; i < rows * outputs; ++i) {
    double exact = bias ? bias[i % outputs] : 0;
    for (int64_t k = 0; k < inputs; ++k)
      exact += widened(x[i / outputs * inputs + k]) * dense[i % outputs * inputs + k];
    expect("awq_linear", out[i], exact, 1e-5 * std::sqrt(inputs));
  }
}

}  // namespace

int main() {
  for (int seed = 0; seed < 18; ++seed) {
    generator.seed(seed);
    const auto dtype = static_cast<DType>(seed % 3);
    const int group = 32 << seed / 3 % 3;
    const int64_t width = between(0, 1) ? 8 * between(1, 600) : between(1, 700);
    const int64_t rows[] = {1, between(2, 15), between(16, 60), 1, 33, between(49, 70)};
    const int64_t inputs = group * between(1, seed / 3 % 3 ? 5 : 80), outputs = 8 * between(1, 19);
    with_type(dtype, [&](auto type) {
      using T = decltype(type);
      check_rms_norm<T>(dtype, between(1, 5), width, seed % 2);
      check_silu_and_mul<T>(dtype, between(1, 5), width);
      check_dequantize<T>(dtype, inputs, outputs, group);
      check_linear<T>(dtype, rows[seed / 3], inputs, outputs, group);
    });
  }
  std::printf("%ld values match\n", compared);
}
