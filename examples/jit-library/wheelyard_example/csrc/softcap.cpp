#include "elementwise.h"
#include "formulas.h"

static at::Tensor on_cpu(const at::Tensor& x, double cap) {
  at::Tensor y = checked_copy(x);
  float* data = y.data_ptr<float>();
  for (int64_t i = 0; i < y.numel(); ++i) data[i] = softcap_of(data[i], cap);
  return y;
}

TORCH_LIBRARY_FRAGMENT(example, m) { m.def("softcap(Tensor x, float cap) -> Tensor"); }
TORCH_LIBRARY_IMPL(example, CPU, m) { m.impl("softcap", on_cpu); }

#ifdef WITH_CUDA
void launch_softcap(float* data, int64_t size, float cap, cudaStream_t stream);

static at::Tensor on_cuda(const at::Tensor& x, double cap) {
  c10::cuda::CUDAGuard guard(x.device());
  at::Tensor y = checked_copy(x);
  launch_softcap(y.data_ptr<float>(), y.numel(), cap, c10::cuda::getCurrentCUDAStream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

TORCH_LIBRARY_IMPL(example, CUDA, m) { m.impl("softcap", on_cuda); }
#endif
