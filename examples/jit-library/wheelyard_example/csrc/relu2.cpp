#include "elementwise.h"
#include "formulas.h"

static at::Tensor on_cpu(const at::Tensor& x) {
  at::Tensor y = checked_copy(x);
  float* data = y.data_ptr<float>();
  for (int64_t i = 0; i < y.numel(); ++i) data[i] = relu2_of(data[i]);
  return y;
}

TORCH_LIBRARY_FRAGMENT(example, m) { m.def("relu2(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(example, CPU, m) { m.impl("relu2", on_cpu); }

#ifdef WITH_CUDA
void launch_relu2(float* data, int64_t size, cudaStream_t stream);

static at::Tensor on_cuda(const at::Tensor& x) {
  c10::cuda::CUDAGuard guard(x.device());
  at::Tensor y = checked_copy(x);
  launch_relu2(y.data_ptr<float>(), y.numel(), c10::cuda::getCurrentCUDAStream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

TORCH_LIBRARY_IMPL(example, CUDA, m) { m.impl("relu2", on_cuda); }
#endif
