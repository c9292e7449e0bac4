// Each operation as calls of the CUDA kernels.
#include <cmath>

#include "csrc/engine/cuda/frame.h"

namespace fastnmt::cuda {
namespace {

// One tile of the persistent GRU's. Past that, tensor cores and a launch at each token win.
constexpr int kPersistentRows = 16;

Activation on_gpu(cpu::Activation activation) {
  return activation == cpu::Activation::kTanh      ? Activation::kTanh
         : activation == cpu::Activation::kRelu    ? Activation::kRelu
         : activation == cpu::Activation::kSigmoid ? Activation::kSigmoid
                                                   : Activation::kNone;
}

}  // namespace

void Frame::run(const Node& node, int rows) {
  const auto input = [&](int value) { return value < 0 ? Rows() : values_[value]; };
  const Rows a = input(node.first), b = input(node.second), c = input(node.third);
  Rows& out = values_[node.output];
  const int size = width(node.output);
  const bool in_encode = program_.shapes[node.output].per < Per::kRow;
  const NodeWeights& own = weights_.of(node);
  const auto launch = [&](const Call& call) { stream_.run(node.name, call); };
  const auto pointwise = [&](Pointwise::Kind kind) {
    launch(Pointwise{kind, rows, size, out, a, b, c, on_gpu(node.activation), width(node.first)});
  };

  switch (node.op) {
    case Op::kEmbed:
      return launch(Embed{rows, node.number, own.matrix, in_encode ? group_.ids : inputs_.tokens,
                          own.spellings, out});
    case Op::kLinear:
      return product(node, {Product::Kind::kLinear,
                            rows,
                            a,
                            own.matrix,
                            own.bias,
                            out,
                            b,
                            {},
                            on_gpu(node.activation)});
    case Op::kAdd:
      return pointwise(Pointwise::Kind::kAdd);
    case Op::kMultiply:
      return pointwise(Pointwise::Kind::kMultiply);
    case Op::kMix:
      return pointwise(Pointwise::Kind::kMix);
    case Op::kIncrement:
      return pointwise(Pointwise::Kind::kIncrement);
    case Op::kActivate:
      return pointwise(Pointwise::Kind::kActivate);
    case Op::kConcat:
      return pointwise(Pointwise::Kind::kConcat);
    case Op::kMaxout:
      return pointwise(Pointwise::Kind::kMaxout);
    case Op::kLayerNorm:
      return launch(LayerNorm{rows, size, a, own.vector, own.bias, out});
    case Op::kConvolve:
      return convolve(node, rows);
    case Op::kColumns:
    case Op::kLocationScores:
      out = a.from(node.number);
      return;
    case Op::kBroadcast:
      out = memory_[node.first].at(inputs_.slots);
      return;
    case Op::kConstant:
      out = {own.vector, 0};
      return;
    case Op::kZeros:
      out = zeros_;
      return;
    case Op::kMean:
      return launch(WeightedSum{rows, size, {}, {a, group_.starts, group_.lengths}, out});
    case Op::kFirst:
      return copy(node.name, a.at(group_.starts), out, rows, size);
    case Op::kLast:
      return copy(node.name, a.at(group_.lasts), out, rows, size);
    case Op::kReverse:
      if (in_encode) return copy(node.name, a.at(group_.reversed), out, rows, size);
      return weigh(node, Weigh::Kind::kReverse);
    case Op::kGruCell:
    case Op::kLstmCell:
      return cell(node, rows, a, b, out);
    case Op::kGru:
    case Op::kScan:
      return recur(node);
    case Op::kGrConv:
      return grconv(node);
    case Op::kAdditiveScores:
    case Op::kDotScores:
      return launch(Scores{rows, width(node.first), a, read(node.second), own.vector, 1, out});
    case Op::kSoftmax:
      return weigh(node, Weigh::Kind::kSoftmax);
    case Op::kLocalSoftmax:
      return weigh(node, node.predicted ? Weigh::Kind::kPredicted : Weigh::Kind::kLocal);
    case Op::kWeightedSum:
      return launch(WeightedSum{rows, size, a, read(node.second), out});
    case Op::kSelfAttention:
      return self_attention(node);
  }
}

void Frame::product(const Node& node, Product call) {
  call.narrowed = narrowed_;
  call.sums = {sums_, padded(call.weight.rows)};
  stream_.run(node.name, call);
}

void Frame::cell(const Node& node, int rows, Rows gates, Rows state, Rows out) {
  using Kind = Product::Kind;
  const NodeWeights& own = weights_.of(node);
  if (!own.candidate.data) {
    const Kind kind = node.op == Op::kLstmCell ? Kind::kLstm : Kind::kGru;
    return product(node, {kind, rows, state, own.matrix, own.bias, out, gates});
  }
  const Rows between = scratch_[node.output];
  const float* bias = own.bias ? own.bias + own.matrix.rows : nullptr;
  product(node, {Kind::kChoGates, rows, state, own.matrix, own.bias, between, gates});
  product(node, {Kind::kChoCandidate, rows, between, own.candidate, bias, out, gates, state});
}

void Frame::convolve(const Node& node, int rows) {
  const NodeWeights& own = weights_.of(node);
  for (int start = 0; start + own.matrix.columns <= width(node.first); start += node.number) {
    product(node, {.kind = Product::Kind::kLinear,
                   .rows = rows,
                   .x = values_[node.first].from(start),
                   .weight = own.matrix,
                   .bias = own.bias,
                   .out = values_[node.output],
                   .keep_larger = start > 0});
  }
}

void Frame::recur(const Node& node) {
  const Rows x = values_[node.first], out = values_[node.output];
  const int size = width(node.output), batch = group_.sentences;
  const std::vector<Group::Run>& times = group_.times[node.reverse];
  if (const NodeWeights& own = weights_.of(node); own.persistent && batch <= kPersistentRows) {
    float* states = scratch_[node.output].data;
    copy(node.name, zeros_, {states, size}, batch, size);
    stream_.multiply_adds += int64_t{3} * size * size * batch * std::ssize(times);
    return stream_.run(node.name, GruCall{.gates = x.data,
                                          .weight = own.persistent,
                                          .bias = own.bias,
                                          .states = states,
                                          .scratch = states + 2 * batch * size,
                                          .out = out.data,
                                          .starts = group_.starts,
                                          .steps = int(times.size()),
                                          .batch = batch,
                                          .size = size,
                                          .gates_stride = int(x.stride),
                                          .out_stride = int(out.stride),
                                          .reverse = node.reverse,
                                          .reset_after = node.reset_after});
  }
  Rows previous = zeros_;
  for (const auto [tokens, rows] : times) {
    if (node.op == Op::kGru) {
      cell(node, rows, x.at(tokens), previous, out.at(tokens));
    } else {
      values_[node.input] = x.at(tokens);
      values_[node.previous] = previous;
      for (const Node& inner : node.body) run(inner, rows);
      copy(node.name, values_[node.next], out.at(tokens), rows, size);
    }
    previous = out.at(tokens);
  }
}

void Frame::grconv(const Node& node) {
  const NodeWeights& own = weights_.of(node);
  const int size = width(node.output);
  const int64_t tokens = capacity_.group_tokens;
  const Rows sums{scratch_[node.output].data, padded(size + 3)};
  // With no padding, two neighbours read as one row.
  const Rows both{sums.data + tokens * sums.stride, size};
  Rows nodes = both, parents{both.data + tokens * size, size};
  copy(node.name, values_[node.first], nodes, group_.tokens, size);
  for (const auto [lefts, rows] : group_.levels) {
    product(node, {Product::Kind::kLinear, rows, nodes.at(lefts), own.matrix, nullptr, sums});
    stream_.run(node.name, Merge{rows, size, node.hard, lefts, own.bias, sums, nodes, parents});
    std::swap(nodes, parents);
  }
  copy(node.name, both.at(group_.roots), values_[node.output], group_.sentences, size);
}

void Frame::self_attention(const Node& node) {
  const int rows = group_.tokens, size = width(node.output);
  const Reading own{values_[node.second], group_.own_starts, group_.own_lengths};
  const Rows scores = scratch_[node.output];
  const float scale = 1 / std::sqrt(float(size));
  stream_.run(node.name, Scores{rows, size, values_[node.first], own, nullptr, scale, scores});
  stream_.run(node.name, Weigh{Weigh::Kind::kSoftmax, rows, own.lengths, scores, scores});
  stream_.run(node.name, WeightedSum{rows, size, scores, own, values_[node.output]});
}

void Frame::weigh(const Node& node, Weigh::Kind kind) {
  stream_.run(node.name,
              Weigh{kind, inputs_.rows, inputs_.lengths, values_[node.first], values_[node.output],
                    node.second < 0 ? Rows() : values_[node.second], node.number,
                    node.output == program_.attention ? report_ : Rows(), inputs_.wants_attention});
}

Reading Frame::read(int value) const {
  return {memory_[value].at(group_.pool_list()), inputs_.firsts, inputs_.lengths};
}

}  // namespace fastnmt::cuda
