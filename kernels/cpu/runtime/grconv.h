// The grConv pyramid. Callers check the shapes, and hold a FlushDenormals.
#pragma once

#include "kernels/cpu/runtime/layers.h"
#include "kernels/cpu/runtime/matmul.h"

namespace fastnmt::cpu {

// A pyramid's nodes are ordered by level, then by sentence, then by position, without padding.
// Merges are the nodes above the leaves.
//
// What a pass keeps, each if it is not null. The backward pass needs all three.
template <class T>
struct Pyramid {
  T* gates = nullptr;  // (merges, 3), soft.
  T* nodes = nullptr;  // (leaves + merges, width). Comes with `news`.
  T* news = nullptr;   // (merges, width)
};

class GrConv {
 public:
  GrConv() = default;
  GrConv(const Kernels& kernels, const Matrix& weight, std::span<const float> bias, bool hard);
  // Stands for live weights, (width + 3, 2 width), for a pass over these sentences.
  void refer(const Kernels& kernels, Team& team, ConstRows weight, const float* bias, int width,
             bool hard, Sentences sentences);
  // One root for each sentence; zeros for an empty one.
  void run(Context& context, ConstRows leaves, Sentences sentences, Rows roots,
           Pyramid<float> kept = {}) const;

 private:
  // Merges each of the nodes `lefts` with the next one.
  void level(Context& context, const float* nodes, int32_t* lefts, int count, float* parents,
             Pyramid<float> kept) const;

  Packed merge_, gates_;
  bool hard_ = false;
};

struct GrConvBackwardCall {
  ConstRows weight;
  int width;
  bool hard;
  Sentences sentences;
  Pyramid<const float> kept;
  ConstRows d_roots, d_gates;  // Either may be null.
  float* d_leaves;             // Dense.
  Rows d_weight;
  float* d_bias;
};

// Holds the scratch.
class GrConvBackward {
 public:
  void run(const Kernels& kernels, Context& context, const GrConvBackwardCall& call);

 private:
  Packed sides_[2];
  Matmul matmul_;
};

}  // namespace fastnmt::cpu
