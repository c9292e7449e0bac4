#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::cpu {

GrConv::GrConv(const Kernels& kernels, const Matrix& weight, std::span<const float> bias, bool hard)
    : merge_(kernels, weight, bias, {0, weight.rows - 3}),
      gates_(kernels, weight, bias, {weight.rows - 3, weight.rows}),
      hard_(hard) {}

// Nodes are stored without padding, so a node and its neighbour are already one row of the
// product. Each keeps the place of its first token at every level.
void GrConv::run(Context& context, ConstRows leaves, Sentences sentences, Rows roots) const {
  const int64_t width = merge_.units();
  const int tokens = sentences.empty() ? 0 : sentences.back().end;
  float* nodes = context.floats[0].reserve(tokens * width);
  float* parents = context.floats[1].reserve(tokens * width);
  int32_t* lefts = context.indices[0].reserve(tokens);
  for (int token = 0; token < tokens; ++token)
    std::copy_n(leaves[token], width, nodes + token * width);

  for (int span = 1;; ++span) {
    int count = 0;
    for (size_t i = 0; i < sentences.size(); ++i) {
      const auto [begin, end] = sentences[i];
      if (end - begin == span) std::copy_n(nodes + begin * width, width, roots[i]);
      for (int left = begin; left < end - span; ++left) lefts[count++] = left;
    }
    if (count == 0) return;
    level(context, nodes, lefts, count, parents);
    std::swap(nodes, parents);
  }
}

void GrConv::level(Context& context, const float* nodes, int32_t* lefts, int count,
                   float* parents) const {
  const Kernels& kernels = merge_.kernels();
  const int width = merge_.units();
  const ConstRows pairs{nodes, width, lefts};
  const Rows out{parents, width, lefts};
  Operand x = merge_.prepare(context, pairs, count);
  const Rows gates{context.floats[2].reserve(3 * count), 3};
  gates_.split(context, count, [&](Range columns) {
    kernels.linear({x, gates_.panels(), 3, {}, Activation::kNone, gates}, columns);
  });

  constexpr float kOnlyNew[] = {1, 0, 0};
  if (hard_) {
    // Nodes that copy a child need no product.
    int32_t* merged = context.indices[1].reserve(count);
    x.rows = 0;
    for (int row = 0; row < count; ++row) {
      const int choice = int(std::max_element(gates[row], gates[row] + 3) - gates[row]);
      if (choice > 0) {
        std::copy_n(pairs[row] + (choice - 1) * width, width, out[row]);
      } else {
        merged[x.rows] = row;
        lefts[x.rows++] = lefts[row];
      }
    }
    if (x.scales) x.words.index = merged;  // Floats are read through `lefts`.
  } else {
    for (int row = 0; row < count; ++row) kernels.softmax(gates[row], 3);
  }
  const GrConvArgs args{x, merge_.panels(), width, pairs, hard_ ? ConstRows{kOnlyNew} : gates, out};
  merge_.split(context, x.rows, [&](Range columns) { kernels.grconv(args, columns); });
}

}  // namespace fastnmt::cpu
