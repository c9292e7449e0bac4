// Nodes are stored without padding, so a node and its neighbour are already one row of the product.
#include "kernels/cpu/runtime/grconv.h"

#include <utility>

namespace fastnmt::cpu {
namespace {

int count_leaves(Sentences sentences) { return sentences.empty() ? 0 : sentences.back().end; }

Use use_of(Sentences sentences) {
  Use use{0, 0};
  for (const Range sentence : sentences) {
    const int64_t levels = sentence.size() - 1;
    use = {std::max(use.passes, levels), use.rows + levels * (levels + 1) / 2};
  }
  return use;
}

// Among a level's nodes, lists the left children and calls root(sentence, node) for the roots.
// Returns the number of children listed, which is the number of nodes above.
template <class Root>
int survey(Sentences sentences, int level, int32_t* lefts, const Root& root) {
  int count = 0, first = 0;
  for (size_t i = 0; i < sentences.size(); ++i) {
    const int nodes = std::max(sentences[i].size() - level, 0);
    if (nodes == 1) root(i, first);
    for (int left = first; left < first + nodes - 1; ++left) lefts[count++] = left;
    first += nodes;
  }
  return count;
}

}  // namespace

GrConv::GrConv(const Kernels& kernels, const Matrix& weight, std::span<const float> bias, bool hard)
    : merge_(kernels, weight, bias, {0, weight.rows - 3}),
      gates_(kernels, weight, bias, {weight.rows - 3, weight.rows}),
      hard_(hard) {}

void GrConv::refer(const Kernels& kernels, Team& team, ConstRows weight, const float* bias,
                   int width, bool hard, Sentences sentences) {
  const Use use = use_of(sentences);
  merge_.refer(kernels, team, {weight, false, 2 * width, width, 1, bias}, use);
  gates_.refer(kernels, team, {weight.from(width), false, 2 * width, 3, 1, bias + width}, use);
  hard_ = hard;
}

void GrConv::run(Context& context, ConstRows leaves, Sentences sentences, Rows roots,
                 Pyramid<float> kept) const {
  const int64_t width = merge_.units();
  int count = count_leaves(sentences);
  float* nodes = kept.nodes ? kept.nodes : context.floats[0].reserve(count * width);
  float* spare = kept.nodes ? nullptr : context.floats[1].reserve(count * width);
  int32_t* lefts = context.indices[0].reserve(count);
  for (int leaf = 0; leaf < count; ++leaf) std::copy_n(leaves[leaf], width, nodes + leaf * width);
  for (size_t i = 0; i < sentences.size(); ++i)
    if (sentences[i].size() == 0) std::fill_n(roots[i], width, 0.0f);

  for (int height = 0;; ++height) {
    float* parents = kept.nodes ? nodes + count * width : std::exchange(spare, nodes);
    count = survey(sentences, height, lefts, [&](size_t sentence, int node) {
      std::copy_n(nodes + node * width, width, roots[sentence]);
    });
    if (count == 0) return;
    level(context, nodes, lefts, count, parents, kept);
    nodes = parents;
    if (kept.gates) kept.gates += 3 * int64_t{count};
    if (kept.news) kept.news += count * width;
  }
}

void GrConv::level(Context& context, const float* nodes, int32_t* lefts, int count, float* parents,
                   Pyramid<float> kept) const {
  const Kernels& kernels = merge_.kernels();
  const int width = merge_.units();
  const ConstRows pairs{nodes, width, lefts};
  const Rows gates{kept.gates ? kept.gates : context.floats[2].reserve(3 * int64_t{count}), 3};
  gates_.apply(context, pairs, count, {}, gates);
  for (int row = 0; row < count; ++row) kernels.softmax(gates[row], 3);

  GrConvArgs args{{}, merge_.panels(), width, pairs, gates, {parents, width}, {kept.news, width}};
  if (hard_) {
    // A node that copies a child needs no product, unless its gradient will.
    static constexpr float kOneHot[3][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
    int32_t* choices = context.indices[1].reserve(count);
    int32_t* merged = context.indices[2].reserve(count);
    const int all = std::exchange(count, 0);
    for (int row = 0; row < all; ++row) {
      const int choice = int(std::max_element(gates[row], gates[row] + 3) - gates[row]);
      if (choice > 0 && !kept.news) {
        std::copy_n(pairs[row] + (choice - 1) * width, width, args.out[row]);
        continue;
      }
      choices[count] = choice;
      merged[count] = row;
      lefts[count++] = lefts[row];
    }
    args.gates = {kOneHot[0], 3, choices};
    args.out.index = merged;
  }
  args.x = merge_.prepare(context, pairs, count);
  merge_.split(context, count, [&](Range columns) { kernels.grconv(args, columns); });
}

void GrConvBackward::run(const Kernels& kernels, Context& context, const GrConvBackwardCall& call) {
  const int width = call.width, leaves = count_leaves(call.sentences);
  const Use use = use_of(call.sentences);
  const int merges = int(use.rows);
  for (int side = 0; side < 2; ++side) {
    sides_[side].refer(kernels, *context.team,
                       {call.weight.from(0, side * width), true, width + 3, width}, use);
  }
  // For each level: its first node, and for each merge: its left child among all nodes.
  std::vector<int> starts{0, leaves};
  const Buffer<int32_t> children(merges);
  for (int height = 0; height < use.passes; ++height) {
    int32_t* lefts = children.data() + (starts.back() - leaves);
    const int count = survey(call.sentences, height, lefts, [](size_t, int) {});
    for (int i = 0; i < count; ++i) lefts[i] += starts[height];
    starts.push_back(starts.back() + count);
  }

  const int64_t stride = padded_stride<float>(width + 3);
  const Buffer<float> all_d_sums(merges * stride);
  prefer_huge_pages(all_d_sums.data(), merges * stride * sizeof(float));
  const Rows d_sums{all_d_sums.data(), stride};
  const ConstRows pairs{call.kept.nodes, width, children.data()};
  float* d_levels[] = {call.d_leaves, context.floats[0].reserve(int64_t{leaves} * width)};
  int32_t* lefts = context.indices[0].reserve(leaves);
  for (int height = int(starts.size()) - 2; height >= 0; --height) {
    const Rows d_nodes{d_levels[height % 2], width};
    std::fill(d_nodes[0], d_nodes[starts[height + 1] - starts[height]], 0.0f);
    const int count = survey(call.sentences, height, lefts, [&](size_t sentence, int node) {
      if (call.d_roots.data) std::copy_n(call.d_roots[sentence], width, d_nodes[node]);
    });
    if (count == 0) continue;
    const int first = starts[height + 1] - leaves;
    const Rows d_pairs{d_nodes.data, width, lefts};
    kernels.grconv_backward({.rows = count,
                             .width = width,
                             .hard = call.hard,
                             .pairs = pairs.from(first),
                             .news = ConstRows{call.kept.news, width}.from(first),
                             .gates = ConstRows{call.kept.gates, 3}.from(first),
                             .d_out = {d_levels[1 - height % 2], width},
                             .d_gates = call.d_gates.from(first),
                             .d_sums = d_sums.from(first),
                             .d_pairs = d_pairs});
    for (int side = 0; side < 2; ++side) {
      const Rows d_side = d_pairs.from(0, side * width);
      sides_[side].apply(context, d_sums.from(first), count, d_side, d_side);
    }
  }

  std::fill_n(call.d_bias, width + 3, 0.0f);
  kernels.add_rows(d_sums, merges, width + 3, call.d_bias);
  if (merges == 0) {
    for (int row = 0; row < width + 3; ++row) std::fill_n(call.d_weight[row], 2 * width, 0.0f);
    return;
  }
  matmul_.run(kernels, context, {d_sums, true}, {pairs}, width + 3, 2 * width, merges, {},
              call.d_weight);
}

}  // namespace fastnmt::cpu
