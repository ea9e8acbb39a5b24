#include <stdint.h>

#include "formulas.h"

extern "C" __global__ void relu2(float* data, int64_t size) {
  int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < size) data[i] = relu2_of(data[i]);
}

void launch_relu2(float* data, int64_t size, cudaStream_t stream) {
  relu2<<<size / 256 + 1, 256, 0, stream>>>(data, size);
}
