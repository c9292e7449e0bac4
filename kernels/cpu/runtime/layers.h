// Operations with prepacked weights, spread over a context's threads. Callers check the shapes,
// and hold a FlushDenormals. fastnmt/ops/functional.py defines what each computes.
#pragma once

#include <functional>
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

enum class Cell { kGru, kGruResetBefore, kLstm };

constexpr int gates_of(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }
// Gates that the state's first product gives.
constexpr int first_gates(Cell cell) { return cell == Cell::kGruResetBefore ? 2 : gates_of(cell); }
constexpr Stage first_stage(Cell cell) {
  return cell == Cell::kLstm ? Stage::kLstm : cell == Cell::kGru ? Stage::kGru : Stage::kGruGates;
}
constexpr int saved_slots(Cell cell) { return cell == Cell::kLstm ? kLstmSaved : kGruSaved; }
constexpr Cell gru_kind(bool reset_after) {
  return reset_after ? Cell::kGru : Cell::kGruResetBefore;
}

// An LSTM's state is h, then c.
class CellLayer {
 public:
  CellLayer(const Kernels& kernels, const Matrix& weight, std::span<const float> bias, Cell kind);
  // From live parameters, for the steps of one training pass.
  CellLayer(const Kernels& kernels, Team& team, ConstRows weight, const float* bias, int units,
            Cell kind, bool bf16);
  // `saved`, if given, gets what the backward pass needs.
  void step(Context& context, ConstRows gates, const SharedRows& state, int rows, Rows out,
            Rows saved = {}) const;
  // From a zero state. `out` has no index.
  void run(Context& context, ConstRows gates, Sentences sentences, bool reverse, Rows out) const;

 private:
  Cell kind_;
  Packed gates_;
  std::optional<Packed> candidate_;  // With the reset before.
};

// The backward pass of CellLayer::step, but for the parameters' gradients.
class CellBackward {
 public:
  CellBackward(const Kernels& kernels, Team& team, ConstRows weight, int units, Cell kind,
               bool bf16);
  // `d_product` is of the state's product. Unless the reset comes after, it must be `d_gates`.
  void step(Context& context, ConstRows saved, ConstRows d_out, int rows, Rows d_state,
            Rows d_gates, Rows d_product) const;

 private:
  Cell kind_;
  Packed gates_, candidate_;
};

// A recurrence over the tokens of each sentence, from a zero state of `width`. It calls
// step(inputs, states, rows, outputs) for each time, with a row for each sentence that lasts so
// long. `out` has no index.
using ScanStep = std::function<void(ConstRows, const SharedRows&, int, Rows)>;
void scan(Context& context, ConstRows x, Sentences sentences, bool reverse, int width, Rows out,
          const ScanStep& step);

// One sentence's rows, and the per-token keys or values (without an index) that they read.
struct Reading {
  Range rows;
  int tokens;
  ConstRows memory;
};

// `readings` cover the rows in order.
// Scores are additive if there is a `vector`, and otherwise dot products.
void attention_scores(const Kernels& kernels, Context& context, ConstRows queries,
                      std::span<const Reading> readings, const float* vector, int width, Rows out);
void weighted_sum(const Kernels& kernels, Context& context, ConstRows weights,
                  std::span<const Reading> readings, int width, Rows out);

}  // namespace fastnmt::cpu
