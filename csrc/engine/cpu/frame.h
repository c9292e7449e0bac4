// The values of one run of an op list on the CPU.
#pragma once

#include "csrc/engine/backend.h"
#include "csrc/engine/program.h"
#include "kernels/cpu/runtime/layers.h"

namespace fastnmt {

// Rows that come from one token, or from one parent, are equal. They are stored once, and an
// operation that treats each row by itself then does less work.
struct Value : cpu::SharedRows {
  cpu::ConstRows rows() const { return {distinct.data, distinct.stride, of ? of : distinct.index}; }
};

// Finds the distinct numbers in a list, each at least -1.
class Distinct {
 public:
  void assign(std::span<const int32_t> numbers);

  std::vector<int32_t> numbers;  // In order of first appearance.
  std::vector<int32_t> of;       // Where each of the list's is among them.

 private:
  std::vector<int32_t> places_;  // By number + 1; all -1 between calls.
};

// What `encode` leaves for one sentence: the values in Program::memory.
struct Memory {
  int tokens = 0;
  cpu::Buffer<float> buffer;
  std::vector<cpu::ConstRows> values;  // By value.
};

struct Frame {
  explicit Frame(const Program& program)
      : shapes(program.shapes), values(shapes.size()), buffers(shapes.size()) {}

  // Rows of a value, counting equal ones separately.
  int rows(int value) const {
    return shapes[value].per == Per::kSentence ? int(sentences.size()) : sentences.back().end;
  }

  // Gives a value `count` rows of its own, to be filled.
  cpu::Rows create(int value, int count, const int32_t* of = nullptr);

  // Each sentence's rows with its part of a per-token value in memory.
  std::span<const cpu::Reading> read(int value);

  const std::vector<Shape>& shapes;
  std::vector<Value> values;
  std::vector<cpu::Buffer<float>> buffers;
  cpu::Context context;

  Distinct ids;                         // The source's tokens, or the rows'.
  std::vector<Range> sentences;         // Likewise.
  std::vector<const Memory*> memories;  // In a step, for each sentence.
  std::vector<cpu::Reading> readings;
};

using Operation = std::function<void(Frame&)>;

}  // namespace fastnmt
