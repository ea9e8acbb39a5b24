#include "bindings/operators.h"
#include "bindings/stream.h"
#include "gpu/kernels.h"

namespace wheelyard_kernels {
namespace {

struct Gpu {
  static Tensor prepared(Tensor out) { return out; }

  template <typename Call>
  static void run(const Tensor& input, const Call& call) {
    const OnDeviceOf device(input);
    const char* error = gpu::run(call, device.stream);
    KERNELS_CHECK(error == nullptr, "the kernel could not be launched: ", error);
  }
};

}  // namespace

KERNELS_LIBRARY_IMPL(CUDA, m) {
  Operators<Gpu>::implement(m);
  m.impl("awq_expand", KERNELS_FUNCTION(Operators<Gpu>::awq_expand));
}

}  // namespace wheelyard_kernels
