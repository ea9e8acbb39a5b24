#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#endif

#include "bindings/operators.h"
#include "cpu/kernels.h"

namespace wheelyard_kernels {
namespace {

void on_torchs_threads(int64_t count, int64_t grain, const cpu::Task& task) {
  if (count <= grain) return task(0, count);
  parallel_for(0, count, grain, [&](int64_t begin, int64_t end) { task(begin, end); });
}

// malloc gets a block this large from the system each time. Faulting it in by small pages takes ten
// times as long as filling it.
void ask_for_huge_pages([[maybe_unused]] const Tensor& out) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kAlwaysFresh = 32 << 20, kHugePage = 2 << 20;
  const uintptr_t size = out.numel() * out.element_size();
  if (size < kAlwaysFresh) return;
  const auto start = reinterpret_cast<uintptr_t>(out.data_ptr());
  const uintptr_t first = (start + kHugePage - 1) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(first), (start + size - first) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

struct Cpu {
  static Tensor prepared(Tensor out) {
    ask_for_huge_pages(out);
    return out;
  }

  template <typename Call>
  static void run(const Tensor&, const Call& call) {
    cpu::run(call, on_torchs_threads);
  }
};

}  // namespace

KERNELS_LIBRARY(m) {
  for (const char* overload : Operators<Cpu>::kOverloads) {
    const auto define = [&](const std::string& name, const char* signature) {
      m.def((name + overload + signature).c_str());
    };
    define("rms_norm", "(Tensor x, Tensor weight, float eps) -> Tensor");
    define("add_rms_norm",
           "(Tensor x, Tensor residual, Tensor weight, float eps) -> (Tensor, Tensor)");
    define("silu_and_mul", "(Tensor x) -> Tensor");
    define("awq_linear",
           "(Tensor x, Tensor words, Tensor zeros, Tensor scales, Tensor? bias, int outputs) -> "
           "Tensor");
    define("awq_dequantize",
           "(Tensor qweight, Tensor qzeros, Tensor scales, ScalarType dtype) -> Tensor");
  }
  m.def("awq_expand(Tensor x, Tensor words, Tensor zeros, Tensor scales, int outputs) -> Tensor");
}

KERNELS_LIBRARY_IMPL(CPU, m) { Operators<Cpu>::implement(m); }

}  // namespace wheelyard_kernels
