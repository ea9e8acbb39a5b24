// All that differs between CUDA and HIP.
#pragma once

#if defined(__HIP__)
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#endif

#include <cstdint>

namespace wheelyard_kernels::gpu {

__device__ inline float half_to_float(uint16_t bits) {
  return __half2float(__ushort_as_half(bits));
}
__device__ inline uint16_t float_to_half(float value) {
  return __half_as_ushort(__float2half_rn(value));
}

__device__ inline float shuffle_xor(float value, int distance) {
#if defined(__HIP__)
  return __shfl_xor(value, distance);
#else
  return __shfl_xor_sync(0xffffffff, value, distance);
#endif
}

__device__ inline void store_wide(uint4* to, uint4 words) {
#if defined(__HIP__)
  *to = words;
#else
  __stwb(to, words);  // nvcc would split an assignment, to store each part as soon as it is ready
#endif
}

template <typename Call>
const char* launch(void (*kernel)(Call), dim3 blocks, int threads, void* stream, Call call) {
  void* arguments[] = {&call};
#if defined(__HIP__)
  const auto status =
      hipLaunchKernel((void*)kernel, blocks, threads, arguments, 0, (hipStream_t)stream);
  return status == hipSuccess ? nullptr : hipGetErrorString(status);
#else
  const auto status =
      cudaLaunchKernel((void*)kernel, blocks, threads, arguments, 0, (cudaStream_t)stream);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
#endif
}

}  // namespace wheelyard_kernels::gpu
