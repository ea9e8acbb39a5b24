// The arguments of each kernel: pointers to dense memory, and sizes.
#pragma once

#include <cstdint>

namespace wheelyard_kernels {

enum class DType { kFloat32, kFloat16, kBFloat16 };

// The 16-bit types are for storage. All arithmetic is done in float.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <typename Function>
void with_type(DType dtype, Function function) {
  if (dtype == DType::kFloat32) return function(float{});
  if (dtype == DType::kFloat16) return function(Float16{});
  function(BFloat16{});
}

struct RmsNorm {
  DType dtype;
  void* out;
  void* sum;  // of x and residual, which is then what is normalized
  const void* x;
  const void* residual;  // or null
  const void* weight;
  int64_t rows, width;
  float eps;
};

struct SiluAndMul {
  DType dtype;
  void* out;      // [rows][width]
  const void* x;  // [rows][2 * width]
  int64_t rows, width;
};

// Repacked 4-bit weights. A tile of output columns lies in one piece, so a thread reads one stream.
struct AwqWeights {
  static constexpr int kTile = 64;
  // A word has 8 consecutive inputs of one column: the even ones in its low half, and the odd ones
  // in its high half. One shift and one mask then give a pair of 16-bit values.
  static constexpr int kPerWord = 8;

  const uint32_t* words;  // [tiles][inputs / 8][64]
  const uint8_t* zeros;   // [tiles][inputs / group][64]
  const Float16* scales;  // the same
  int64_t inputs, outputs;
  int group;
};

struct AwqLinear {
  DType dtype;
  void* out;      // [rows][outputs]
  const void* x;  // [rows][inputs]
  AwqWeights weights;
  const float* bias;  // or null
  int64_t rows;
};

struct AwqExpand {
  DType dtype;
  void* out;  // [outputs][inputs]
  AwqWeights weights;
};

// From AutoAWQ's GEMM layout, where a word has 8 consecutive columns, ordered as above.
struct AwqDequantize {
  DType dtype;
  void* out;                // [inputs][outputs]
  const uint32_t* qweight;  // [inputs][outputs / 8]
  const uint32_t* qzeros;   // [inputs / group][outputs / 8]
  const Float16* scales;    // [inputs / group][outputs]
  int64_t inputs, outputs;
  int group;
};

}  // namespace wheelyard_kernels
