#include <stdint.h>

#include "formulas.h"

extern "C" __global__ void softcap(float* data, int64_t size, float cap) {
  int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < size) data[i] = softcap_of(data[i], cap);
}

void launch_softcap(float* data, int64_t size, float cap, cudaStream_t stream) {
  softcap<<<size / 256 + 1, 256, 0, stream>>>(data, size, cap);
}
