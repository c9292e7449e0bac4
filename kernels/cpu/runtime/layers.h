// Operations with prepacked weights, spread over a context's threads. Callers check the shapes,
// and hold a FlushDenormals. fastnmt/ops/functional.py defines what each computes.
#pragma once

#include <optional>
#include <span>

#include "kernels/cpu/runtime/packed.h"

namespace fastnmt::cpu {

class Linear {
 public:
  Linear(const Kernels& kernels, const Matrix& weight, std::span<const float> bias);
  void run(Context& context, ConstRows x, int rows, ConstRows addend, Activation activation,
           Rows out) const;

 private:
  Packed weight_;
};

// Rows of which many may be equal: row r is distinct[of[r]], or distinct[r] where `of` is null.
struct SharedRows {
  ConstRows distinct;
  int count = 0;
  const int32_t* of = nullptr;
};

// Sentences are runs of per-token rows, given as ranges.
using Sentences = std::span<const Range>;

class Gru {
 public:
  Gru(const Kernels& kernels, const Matrix& weight, std::span<const float> bias, bool reset_after);
  void step(Context& context, ConstRows gates, const SharedRows& state, int rows, Rows out) const;
  // From a zero state. `out` has no index.
  void run(Context& context, ConstRows gates, Sentences sentences, bool reverse, Rows out) const;

 private:
  Packed gates_;
  std::optional<Packed> candidate_;  // With the reset before.
};

// One sentence's rows, and the per-token keys or values (without an index) that they read.
struct Reading {
  Range rows;
  int tokens;
  ConstRows memory;
};

// `readings` cover the rows in order.
void additive_attention(const Kernels& kernels, Context& context, ConstRows queries,
                        std::span<const Reading> readings, std::span<const float> vector, Rows out);
void weighted_sum(const Kernels& kernels, Context& context, ConstRows weights,
                  std::span<const Reading> readings, int width, Rows out);

}  // namespace fastnmt::cpu
