#pragma once
#include <math.h>

#ifndef __CUDACC__
#define __host__
#define __device__
#endif

__host__ __device__ inline float relu2_of(float x) { return x < 0 ? 0 : x * x; }
__host__ __device__ inline float softcap_of(float x, float cap) { return cap * tanhf(x / cap); }
