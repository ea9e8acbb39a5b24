#include <algorithm>

#include "bindings/checks.h"
#include "cpu/rms_norm.h"

namespace wheelyard_kernels {
namespace {

// Less work than this is not worth waking another thread for.
constexpr int64_t kElementsPerTask = 1 << 15;

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  const RmsNorm call(x, weight);
  if (call.rows == 0) return call.out;
  void* const out = call.out.data_ptr();
  const void* const rows = call.x.const_data_ptr();
  const void* const weights = call.weight.const_data_ptr();
  const int64_t grain = std::max<int64_t>(1, kElementsPerTask / call.width);
  parallel_for(0, call.rows, grain, [&](int64_t begin, int64_t end) {
    cpu::rms_norm(call.dtype, out, rows, weights, begin, end, call.width, eps);
  });
  return call.out;
}

}  // namespace

KERNELS_LIBRARY(m) { m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor"); }

KERNELS_LIBRARY_IMPL(CPU, m) { m.impl("rms_norm", KERNELS_FUNCTION(rms_norm)); }

}  // namespace wheelyard_kernels
