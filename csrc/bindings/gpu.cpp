#include "bindings/checks.h"
#include "bindings/stream.h"
#include "gpu/rms_norm.h"

namespace wheelyard_kernels {
namespace {

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  const RmsNorm call(x, weight);
  if (call.rows == 0) return call.out;
  const OnDeviceOf device(x);
  const char* error =
      gpu::rms_norm(call.dtype, call.out.data_ptr(), call.x.const_data_ptr(),
                    call.weight.const_data_ptr(), call.rows, call.width, eps, device.stream);
  KERNELS_CHECK(error == nullptr, "rms_norm could not be launched: ", error);
  return call.out;
}

}  // namespace

KERNELS_LIBRARY_IMPL(CUDA, m) { m.impl("rms_norm", KERNELS_FUNCTION(rms_norm)); }

}  // namespace wheelyard_kernels
