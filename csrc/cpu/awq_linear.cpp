#include <algorithm>
#include <memory>
#include <type_traits>

#include "cpu/awq_block.h"
#include "cpu/kernels.h"
#if defined(__AMX_BF16__)
#include "cpu/awq_tiles.h"
#endif

namespace wheelyard_kernels::cpu {
namespace {

// Few enough that their activations stay in the second-level cache from one tile to the next.
constexpr int64_t kRowsPerBlock = 48;

template <typename T, typename Products>
class Linear {
  using Activation = typename Products::Activation;
  static constexpr bool kConverts = std::is_same_v<Products, FloatProducts>;

 public:
  explicit Linear(const AwqLinear& call)
      : call_(call),
        weights_(call.weights),
        groups_(weights_.inputs / weights_.group),
        tiles_((weights_.outputs + kTile - 1) / kTile),
        group_sums_(new float[call.rows * groups_]),
        converted_(kConverts ? new Activation[call.rows * weights_.inputs] : nullptr) {}

  void run(Parallel parallel) {
    parallel(call_.rows, grain_for(weights_.inputs), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin * groups_; index < end * groups_; ++index) prepare(index);
    });
    const int64_t blocks = (call_.rows + kRowsPerBlock - 1) / kRowsPerBlock;
    const int64_t rows = (call_.rows + blocks - 1) / blocks;
    // Threads share the tiles, so that each reads only its own weights.
    parallel(tiles_, grain_for(rows * weights_.inputs * 4), [&](int64_t begin, int64_t end) {
      for (int64_t first = 0; first < call_.rows; first += kRowsPerBlock) {
        for (int64_t tile = begin; tile < end; ++tile) {
          compute(tile, first, std::min(kRowsPerBlock, call_.rows - first));
        }
      }
    });
  }

 private:
  // One group of one row.
  void prepare(int64_t index) {
    Floats sum = {};
    for (int64_t at = index * weights_.group; at < (index + 1) * weights_.group; at += kLanes) {
      const Floats values = load(static_cast<const T*>(call_.x) + at);
      sum += values;
      if constexpr (kConverts) store(&converted_[at], Products::prepare(values, at));
    }
    group_sums_[index] = total(sum);
  }

  void compute(int64_t tile, int64_t first, int64_t rows) const {
    alignas(64) float totals[kRowsPerBlock][kTile];
    std::memset(totals, 0, rows * sizeof totals[0]);
    const Activation* x = kConverts ? converted_.get() : static_cast<const Activation*>(call_.x);
    const Block<Products> block{
        x + first * weights_.inputs,
        group_sums_.get() + first * groups_,
        weights_.words + tile * weights_.inputs / kPerWord * kTile,
        weights_.zeros + tile * groups_ * kTile,
        weights_.scales + tile * groups_ * kTile,
        totals[0],
        weights_.inputs,
        groups_,
        weights_.group,
    };
    int64_t done = 0;
#if defined(__AMX_BF16__)
    if constexpr (!kConverts) done = multiply_on_tiles(block, rows);
#endif
    multiply(block, done, rows);
    const int64_t column = tile * kTile;
    for (int64_t row = 0; row < rows; ++row) {
      T* out = static_cast<T*>(call_.out) + (first + row) * weights_.outputs + column;
      for_each_vector(
          std::min<int64_t>(kTile, weights_.outputs - column), [&](int64_t at, int64_t count) {
            const Floats bias = call_.bias ? load(call_.bias + column + at, count) : Floats{};
            store(out + at, load(&totals[row][at]) + bias, count);
          });
    }
  }

  const AwqLinear call_;
  const AwqWeights weights_;
  const int64_t groups_, tiles_;
  const std::unique_ptr<float[]> group_sums_;
  const std::unique_ptr<Activation[]> converted_;
};

#if defined(__AVX512BF16__)
template <typename T>
using ProductsFor =
    std::conditional_t<std::is_same_v<T, BFloat16>, BFloat16Products, FloatProducts>;
#else
template <typename T>
using ProductsFor = FloatProducts;
#endif

}  // namespace

void run(const AwqLinear& call, Parallel parallel) {
  with_type(call.dtype, [&](auto type) {
    using T = decltype(type);
    Linear<T, ProductsFor<T>>(call).run(parallel);
  });
}

}  // namespace wheelyard_kernels::cpu
