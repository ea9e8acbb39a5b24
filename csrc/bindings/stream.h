// Makes a tensor's GPU the current one, and gives torch's current stream on it.
#pragma once

#include "bindings/torch_api.h"

#ifdef TORCH_TARGET_VERSION
#include <torch/csrc/stable/accelerator.h>
#else
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace wheelyard_kernels {

class OnDeviceOf {
#ifdef TORCH_TARGET_VERSION
  torch::stable::accelerator::DeviceGuard guard_;

 public:
  explicit OnDeviceOf(const Tensor& tensor) : guard_(tensor.get_device_index()) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor.get_device_index(), &stream));
  }
#else
  c10::cuda::CUDAGuard guard_;

 public:
  explicit OnDeviceOf(const Tensor& tensor)
      : guard_(tensor.device()), stream(c10::cuda::getCurrentCUDAStream().stream()) {}
#endif

  void* stream = nullptr;
};

}  // namespace wheelyard_kernels
