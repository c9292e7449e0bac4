// Products of two matrices that nobody packed, either of them transposed.
#pragma once

#include "kernels/cpu/runtime/packed.h"

namespace fastnmt::cpu {

struct Factor {
  ConstRows rows;
  bool transposed = false;
};

// Holds the scratch.
class Matmul {
 public:
  // out (m, n) = a (m, k) times b (k, n), plus `addend` if there is one. k is at least 1.
  void run(const Kernels& kernels, Context& context, Factor a, Factor b, int m, int n, int k,
           ConstRows addend, Rows out, bool bf16 = false);

 private:
  void transposed_slice(Context& context, ConstRows a, int m, int k, ConstRows addend, Rows out);

  Packed right_;
  Buffer<float> left_, paired_;
};

}  // namespace fastnmt::cpu
