// The operations on the CPU that read nothing from the model file.
#pragma once

#include "csrc/engine/cpu/frame.h"

namespace fastnmt {

// An operation that computes each row from the same row of its one input, by f(x, out).
template <class F>
Operation row_by_row(const Node& node, F f) {
  return [input = node.first, output = node.output, f](Frame& frame) {
    const Value& x = frame.values[input];
    const cpu::Rows out = frame.create(output, x.count, x.of);
    for (int row = 0; row < x.count; ++row) f(x.distinct[row], out[row]);
  };
}

Operation bind_weightless(const Program& program, const cpu::Kernels& kernels, const Node& node);
Operation scan(const Node& node, std::vector<Operation> body, int width);
// Dot products, if `vector` is empty.
Operation scores(const cpu::Kernels& kernels, const Node& node, std::vector<float> vector);

}  // namespace fastnmt
