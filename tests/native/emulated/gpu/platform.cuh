// Takes the place of csrc/gpu/platform.cuh, so that the GPU kernels run on the CPU. Each thread of
// a block is a coroutine that runs until it meets a barrier or a shuffle. WARP is 32 or 64.
#pragma once

#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "scalars.h"

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct dim3 {
  unsigned x, y;
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

inline dim3 threadIdx, blockIdx, gridDim;

namespace emulation {

enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

struct Thread {
  ucontext_t context;
  State state;
  float offered;
  char stack[1 << 16];
};

inline Thread threads[1024];
inline ucontext_t scheduler;
inline std::function<void()> kernel;

inline void wait(State state) {
  threads[threadIdx.x].state = state;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

inline bool release(int first, int count, State state) {
  for (int index = first; index < first + count; ++index) {
    if (threads[index].state != state) return false;
  }
  for (int index = first; index < first + count; ++index) threads[index].state = State::kReady;
  return true;
}

// One warp runs as far as it can before the next starts, which shows a missing barrier.
inline void run_block(int count) {
  for (int index = 0; index < count; ++index) {
    Thread& thread = threads[index];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    thread.state = State::kReady;
    makecontext(&thread.context, +[] { kernel(), wait(State::kDone); }, 0);
  }
  do {
    for (int first = 0; first < count; first += WARP) {
      do {
        for (threadIdx.x = first; threadIdx.x < first + WARP; ++threadIdx.x) {
          swapcontext(&scheduler, &threads[threadIdx.x].context);
        }
      } while (release(first, WARP, State::kAtShuffle));
    }
  } while (release(0, count, State::kAtBarrier));
  if (!release(0, count, State::kDone)) {
    std::puts("only some threads reached a barrier or a shuffle");
    std::exit(1);
  }
}

}  // namespace emulation

inline void __syncthreads() { emulation::wait(emulation::State::kAtBarrier); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }

namespace wheelyard_kernels::gpu {

inline float half_to_float(uint16_t bits) { return widened(Float16{bits}); }
inline uint16_t float_to_half(float value) { return rounded<Float16>(value).bits; }

inline void store_wide(uint4* to, uint4 words) { *to = words; }

inline float shuffle_xor(float value, int distance) {
  if (distance >= WARP) std::abort();
  emulation::threads[threadIdx.x].offered = value;
  emulation::wait(emulation::State::kAtShuffle);
  value = emulation::threads[threadIdx.x ^ distance].offered;
  emulation::wait(emulation::State::kAtShuffle);
  return value;
}

template <typename Call>
const char* launch(void (*kernel)(Call), dim3 blocks, int threads, void*, Call call) {
  if (!blocks.x || !blocks.y || blocks.y > 65535 || threads % WARP) return "an invalid launch";
  emulation::kernel = [&] { kernel(call); };
  gridDim = blocks;
  for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) emulation::run_block(threads);
  }
  return nullptr;
}

}  // namespace wheelyard_kernels::gpu
