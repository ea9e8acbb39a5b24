#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>

#include "gpu/rms_norm.h"

namespace wheelyard_kernels::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr int64_t kMaxBlocks = 1 << 20;

// torch's build flags turn off the implicit conversions.
__device__ float load(const float* from) { return *from; }
__device__ float load(const __half* from) { return __half2float(*from); }
__device__ float load(const __nv_bfloat16* from) { return __bfloat162float(*from); }
__device__ void store(float* to, float value) { *to = value; }
__device__ void store(__half* to, float value) { *to = __float2half_rn(value); }
__device__ void store(__nv_bfloat16* to, float value) { *to = __float2bfloat16_rn(value); }

__device__ float block_sum(float value) {
  __shared__ float warps[kThreads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  float sum = 0;
  for (float part : warps) sum += part;
  __syncthreads();  // before the next row overwrites them
  return sum;
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    rms_norm_kernel(T* out, const T* x, const T* weight, int64_t rows, int64_t width, float eps) {
  for (int64_t index = blockIdx.x; index < rows; index += gridDim.x) {
    const T* row = x + index * width;
    float squares = 0;
    for (int64_t column = threadIdx.x; column < width; column += kThreads) {
      const float value = load(row + column);
      squares += value * value;
    }
    const float scale = rsqrtf(block_sum(squares) / width + eps);
    for (int64_t column = threadIdx.x; column < width; column += kThreads) {
      store(out + index * width + column, load(row + column) * scale * load(weight + column));
    }
  }
}

template <typename T>
void launch(void* out, const void* x, const void* weight, int64_t rows, int64_t width, float eps,
            cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(std::min(rows, kMaxBlocks));
  rms_norm_kernel<<<blocks, kThreads, 0, stream>>>(static_cast<T*>(out), static_cast<const T*>(x),
                                                   static_cast<const T*>(weight), rows, width, eps);
}

}  // namespace

const char* rms_norm(DType dtype, void* out, const void* x, const void* weight, int64_t rows,
                     int64_t width, float eps, void* stream) {
  const auto kernel = dtype == DType::kFloat32   ? launch<float>
                      : dtype == DType::kFloat16 ? launch<__half>
                                                 : launch<__nv_bfloat16>;
  kernel(out, x, weight, rows, width, eps, static_cast<cudaStream_t>(stream));
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace wheelyard_kernels::gpu
