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
  std::span<const int32_t> tokens;  // Those that the model reads: perhaps not the EOS.
};

struct Step {
  struct Sentence {
    int slot;
    Range rows;
  };
  std::vector<Sentence> sentences;  // They cover the rows in order. Several may name one slot.
  // For each row:
  std::vector<int32_t> parents;  // Its row in the previous step, or -1 on a sentence's first.
  Tokens tokens;                 // What it reads: kNoToken on a sentence's first step.
  Choice choice;
  bool attention = false;  // Whether it will be asked for.
};

// What a back end is given at once. The search splits the rest into later batches.
struct Capacity {
  int rows;    // In a step. A beam that is wider goes alone.
  int tokens;  // No group is encoded while the slots hold this many.
  // A group is encoded together. A sentence that is longer goes alone.
  int group_sentences, group_tokens;
};

// Holds one model, or an ensemble's members.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual Capacity capacity() const = 0;
  virtual void encode(int member, std::span<const Source> sources) = 0;
  // The slot may be free already.
  virtual void release(int slot) = 0;
  // The result lasts until the next step.
  virtual const Selection& advance(const Step& step) = 0;
  // A row's weights in the last step, over the tokens that a member with attention read.
  virtual std::span<const float> attention(int member, int slot, int row) const = 0;
};

}  // namespace fastnmt
