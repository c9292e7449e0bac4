// What the search needs from a device: it knows rows and tokens, and nothing of beams.
#pragma once

#include <span>

#include "kernels/cpu/runtime/select.h"

namespace fastnmt {

using cpu::Choice;
using cpu::Range;
using cpu::Selection;
using Tokens = std::vector<int32_t>;

constexpr int32_t kNoToken = -1;

// A slot is a small number that names a sentence from `encode` until `release`.
struct Source {
  int slot;
  std::span<const int32_t> tokens;
};

struct Step {
  struct Sentence {
    int slot;
    Range rows;
  };
  std::vector<Sentence> sentences;  // They cover the rows in order.
  // For each row:
  std::vector<int32_t> parents;  // Its row in the previous step, or -1 on a sentence's first.
  Tokens tokens;                 // What it reads: kNoToken on a sentence's first step.
  Choice choice;
};

class Backend {
 public:
  virtual ~Backend() = default;
  // For an ensemble: the sentences as its first member reads them, then as its second does, ...
  virtual void encode(std::span<const Source> sources) = 0;
  virtual void release(int slot) = 0;
  // The result lasts until the next step.
  virtual const Selection& advance(const Step& step) = 0;
  // A row's weights over the tokens that the model read, in the last step; none if it has no
  // attention. They last until the next call.
  virtual std::span<const float> attention(int slot, int row) = 0;
};

}  // namespace fastnmt
