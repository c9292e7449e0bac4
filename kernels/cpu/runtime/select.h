// The output layer and the choice of tokens. Callers check the shapes, and hold a FlushDenormals.
#pragma once

#include <span>

#include "kernels/cpu/runtime/packed.h"

namespace fastnmt::cpu {

// What is wanted for each row. Nothing here changes the log-probability reported for a token.
struct Choice {
  struct Ban {
    int row;
    int32_t id;
  };

  int k = 1;                    // Candidates for each row.
  std::vector<int32_t> forced;  // For each row: the only token to consider, or -1.
  std::vector<Ban> bans;        // In order of rows. Forcing overrides them.
  int32_t unsuppressed = -1;    // One of the model's suppressed tokens that may be chosen.
  // Unless empty, a number in [0, 1) for each row. It picks one of the row's k candidates, whose
  // chances go by probability ^ (1 / temperature).
  std::vector<double> draws;
  float temperature = 1;

  int rows() const { return int(forced.size()); }
  std::span<const Ban> bans_of(int row) const;
};

// Each row's tokens with their log-probabilities, best first; the lower id wins a tie.
struct Selection {
  int k = 0;
  std::vector<Candidate> candidates;
  std::vector<int> counts;
  bool overflowed = false;  // Some row's logits were not finite, and that row has no tokens.

  std::span<const Candidate> of(int row) const {
    return {candidates.data() + int64_t{row} * k, size_t(counts[row])};
  }
};

// A model's output layer.
struct Selector {
  // `suppressed` tokens keep their share of the probability, but only forcing picks them.
  Selector(const Kernels& kernels, const Matrix& weight, std::span<const float> bias,
           std::span<const int32_t> suppressed)
      : Selector(Packed(kernels, weight, bias, {0, weight.rows}), suppressed) {}
  Selector(Packed weight, std::span<const int32_t> suppressed);

  Packed weight;
  std::vector<int32_t> suppressed;
  std::vector<uint8_t> banned;  // For each packed column: whether it is suppressed or padding.
};

struct Output {
  const Selector* layer;
  ConstRows x;
};

// Chooses from the mean of the outputs' probabilities. They share a vocabulary.
void select(Context& context, std::span<const Output> outputs, const Choice& choice,
            Selection& out);

}  // namespace fastnmt::cpu
