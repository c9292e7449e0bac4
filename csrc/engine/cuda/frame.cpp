#include "csrc/engine/cuda/frame.h"

#include <algorithm>

namespace fastnmt::cuda {
namespace {

int slots_for(const Capacity& capacity) { return capacity.rows + capacity.group_sentences; }
int pool_for(const Capacity& capacity) { return capacity.tokens + capacity.group_tokens; }

// These launch nothing: their values lie in other memory.
bool is_view(Op op) {
  return op == Op::kColumns || op == Op::kBroadcast || op == Op::kConstant || op == Op::kZeros ||
         op == Op::kLocationScores;
}

}  // namespace

Frame::Frame(Stream& stream, const Program& program, const Weights& weights,
             const Capacity& capacity)
    : stream_(stream),
      program_(program),
      weights_(weights),
      capacity_(capacity),
      pool_(slots_for(capacity), pool_for(capacity)),
      group_(stream, program, capacity, pool_for(capacity)),
      values_(program.shapes.size()),
      scratch_(values_.size()),
      memory_(values_.size()) {
  for (const Node& node : program.encode)
    plan(node, rows_in_encode(node.output, capacity.group_tokens, capacity.group_sentences));
  for (const Node& node : program.step) plan(node, capacity.rows);
  plan(program.output_layer, capacity.rows);
  for (const int value : program.memory) {
    memory_[value] =
        stream.rows(rows_in_encode(value, pool_for(capacity), slots_for(capacity)), width(value));
  }
  plan_states();
  narrowed_ = stream.allocate<char>(narrowed_bytes_);
  sums_ = sum_count_ ? stream.allocate<float>(sum_count_) : nullptr;
  zeros_ = {stream.copy_of(std::vector<float>(cpu::kMostInputs)), 0};
  if (program.attention) {
    const int64_t stride = values_[*program.attention].stride;
    report_ = {stream.allocate_on_host<float>(capacity.rows * stride), stride};
  }
}

int Frame::rows_in_encode(int value, int tokens, int sentences) const {
  return program_.shapes[value].per == Per::kToken ? tokens : sentences;
}

void Frame::plan(const Node& node, int64_t rows) {
  if (is_view(node.op)) return;
  const int size = width(node.output), longest = program_.most_source_tokens + 1;
  values_[node.output] = stream_.rows(rows, size ? size : longest);

  Rows& scratch = scratch_[node.output];
  const NodeWeights& own = weights_.of(node);
  if (node.op == Op::kGru || node.op == Op::kScan) rows = capacity_.group_sentences;
  for (const Node& inner : node.body) plan(inner, rows);
  if (own.persistent) {
    scratch = stream_.rows(2 * rows, 2 * size);
  } else if (own.candidate.data) {
    scratch = stream_.rows(rows, 2 * size);
  } else if (node.op == Op::kSelfAttention) {
    scratch = stream_.rows(rows, longest);
  } else if (node.op == Op::kGrConv) {
    // The sums, and two sets of nodes.
    rows = capacity_.group_tokens;
    scratch = stream_.rows(rows, padded(size + 3) + 2 * size);
  }

  if (!own.matrix.data || node.op == Op::kEmbed) return;
  narrowed_bytes_ = std::max(narrowed_bytes_, rows * own.matrix.stride * bytes_of(own.matrix.type));
  if (&node != &program_.output_layer && node.op != Op::kGrConv)
    sum_count_ = std::max(sum_count_, rows * padded(own.matrix.rows));
}

// A state is gathered from where the last step left its next value. That must be memory which the
// gathering does not write, and whose rows are found without that step's inputs.
void Frame::plan_states() {
  for (const Node& node : program_.step) {
    if (node.op == Op::kColumns && values_[node.first].data)
      values_[node.output] = values_[node.first].from(node.number);
  }
  std::vector<Gather::State> states;
  for (const Program::State& state : program_.states) {
    const int size = width(state.value);
    const Rows next = values_[state.next];
    carried_.push_back(next.data ? Rows() : stream_.rows(capacity_.rows, size));
    states.push_back({next.data ? next : carried_.back(), memory_[state.initial],
                      stream_.rows(capacity_.rows, size), size});
    gather_.widest = std::max(gather_.widest, size);
  }
  for (size_t i = 0; i < states.size(); ++i) values_[program_.states[i].value] = states[i].out;
  gather_.count = int(states.size());
  gather_.states = stream_.copy_of(states);
}

void Frame::copy(const std::string& name, Rows from, Rows to, int rows, int width) {
  stream_.run(name, Pointwise{Pointwise::Kind::kActivate, rows, width, to, from});
}

void Frame::encode(std::span<const Source> sources) {
  for (const auto& [slot, ids] : sources)
    pool_.claim(slot, int(ids.size()) / program_.source_width);
  group_.assign(sources, pool_);
  const auto rows = [&](int value) {
    return rows_in_encode(value, group_.tokens, group_.sentences);
  };
  for (const Node& node : program_.encode) run(node, rows(node.output));
  for (const int value : program_.memory) {
    const bool per_token = program_.shapes[value].per == Per::kToken;
    copy("keeping the encoder's results", values_[value],
         memory_[value].at(per_token ? group_.pool_rows : group_.slots), rows(value), width(value));
  }
}

void Frame::step(const StepInputs& inputs) {
  inputs_ = inputs;
  gather_.rows = inputs.rows, gather_.parents = inputs.parents, gather_.slots = inputs.slots;
  if (gather_.count) stream_.run("gathering the states", gather_);
  for (const Node& node : program_.step) run(node, inputs.rows);
  for (size_t i = 0; i < carried_.size(); ++i) {
    const int next = program_.states[i].next;
    if (carried_[i].data)
      copy("keeping a state", values_[next], carried_[i], inputs.rows, width(next));
  }
  const Node& last = program_.output_layer;
  product(last, {Product::Kind::kLinear, inputs.rows, values_[last.first], weights_.of(last).matrix,
                 nullptr, values_[last.output]});
}

Select::Output Frame::output() const {
  return {values_[program_.output_layer.output], weights_.of(program_.output_layer).bias};
}

}  // namespace fastnmt::cuda
