#include "csrc/engine/cpu/backend.h"

#include "kernels/cpu/runtime/machine.h"

namespace fastnmt {

CpuMember::CpuMember(const CpuModel& model)
    : model_(model),
      program_(model.program()),
      frame_(program_),
      spare_states_(program_.states.size()),
      next_states_(program_.states.size()) {}

void CpuMember::begin(cpu::Team& team) {
  frame_.context.team = &team;
  frame_.context.multiply_adds = 0;
}

void CpuMember::encode(std::span<const Source> sources) {
  const cpu::FlushDenormals flush;
  source_.clear();
  frame_.sentences.clear();
  for (const auto& [slot, tokens] : sources) {
    const int first = int(source_.size()) / program_.source_width;
    source_.insert(source_.end(), tokens.begin(), tokens.end());
    frame_.sentences.push_back({first, int(source_.size()) / program_.source_width});
    if (slot >= std::ssize(slots_)) slots_.resize(slot + 1);
  }
  if (program_.source_vocabulary) frame_.ids.assign(source_);
  for (const auto& operation : model_.encode()) operation(frame_);
  for (size_t i = 0; i < sources.size(); ++i) keep(int(i), slots_[sources[i].slot]);
}

void CpuMember::keep(int sentence, Memory& memory) {
  const Range tokens = frame_.sentences[sentence];
  const auto rows_of = [&](Shape shape) {
    return shape.per == Per::kToken ? tokens : Range{sentence, sentence + 1};
  };
  size_t size = 0;
  for (const int value : program_.memory) {
    const Shape shape = program_.shapes[value];
    size += (rows_of(shape).end - rows_of(shape).begin) * cpu::padded_stride<float>(shape.width);
  }
  memory.tokens = tokens.end - tokens.begin;
  memory.values.resize(program_.shapes.size());
  float* to = memory.buffer.reserve(size);
  for (const int value : program_.memory) {
    const Shape shape = program_.shapes[value];
    const int64_t stride = cpu::padded_stride<float>(shape.width);
    memory.values[value] = {to, stride};
    for (int row = rows_of(shape).begin; row < rows_of(shape).end; ++row, to += stride)
      std::copy_n(frame_.values[value].rows()[row], shape.width, to);
  }
}

void CpuMember::release(int slot) {
  if (slot < std::ssize(slots_)) slots_[slot].buffer = {};
}

cpu::Output CpuMember::run_step(const Step& step) {
  const cpu::FlushDenormals flush;
  frame_.sentences.clear();
  frame_.memories.clear();
  for (const auto& [slot, rows] : step.sentences) {
    frame_.sentences.push_back(rows);
    frame_.memories.push_back(&slots_[slot]);
  }
  frame_.ids.assign(step.tokens);
  gather_states(step);
  for (const auto& operation : model_.step()) operation(frame_);
  for (size_t i = 0; i < next_states_.size(); ++i) {
    const cpu::ConstRows next = frame_.values[program_.states[i].next].rows();
    next_states_[i].resize(step.tokens.size());
    for (size_t row = 0; row < step.tokens.size(); ++row) next_states_[i][row] = next[row];
  }
  return {&model_.selector(), frame_.values[program_.output_layer.first].rows()};
}

const Selection& CpuMember::select(std::span<const cpu::Output> outputs, const Choice& choice) {
  const cpu::FlushDenormals flush;
  cpu::select(frame_.context, outputs, choice, selection_);
  return selection_;
}

// Siblings share one copy of their parent's state, and so one recurrent product.
void CpuMember::gather_states(const Step& step) {
  // An origin is a row of the last step or, past those, a sentence that starts now.
  const int starts = next_states_.empty() ? 0 : int(next_states_[0].size());
  origins_ = step.parents;
  for (size_t i = 0; i < step.sentences.size(); ++i) {
    const Range rows = step.sentences[i].rows;
    if (origins_[rows.begin] < 0) std::fill_n(&origins_[rows.begin], rows.size(), starts + int(i));
  }
  parents_.assign(origins_);

  for (size_t i = 0; i < program_.states.size(); ++i) {
    const Program::State& state = program_.states[i];
    std::swap(frame_.buffers[state.value], spare_states_[i]);
    const int count = int(parents_.numbers.size());
    const cpu::Rows out = frame_.create(state.value, count, parents_.of.data());
    for (int row = 0; row < count; ++row) {
      const int origin = parents_.numbers[row];
      const float* from = origin < starts
                              ? next_states_[i][origin]
                              : frame_.memories[origin - starts]->values[state.initial].data;
      std::copy_n(from, program_.shapes[state.value].width, out[row]);
    }
  }
}

std::span<const float> CpuMember::attention(int slot, int row) const {
  return {frame_.values[*program_.attention].rows()[row], size_t(slots_[slot].tokens)};
}

Capacity CpuBackend::capacity() const {
  // The rows are one pass of the products over the weights; see kBlockRows. A group has enough
  // sentences for the encoder's recurrent products to run at full speed.
  const int tokens = members_[0]->batch_tokens();
  return {.rows = 128, .tokens = tokens, .group_sentences = 32, .group_tokens = 512};
}

void CpuBackend::encode(int member, std::span<const Source> sources) {
  members_[member]->encode(sources);
}

void CpuBackend::release(int slot) {
  for (const auto& member : members_) member->release(slot);
}

const Selection& CpuBackend::advance(const Step& step) {
  outputs_.clear();
  for (const auto& member : members_) outputs_.push_back(member->run_step(step));
  return members_[0]->select(outputs_, step.choice);
}

std::span<const float> CpuBackend::attention(int member, int slot, int row) const {
  return members_[member]->attention(slot, row);
}

}  // namespace fastnmt
