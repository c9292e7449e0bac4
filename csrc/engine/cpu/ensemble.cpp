#include "csrc/engine/cpu/ensemble.h"

namespace fastnmt {

void CpuEnsemble::encode(std::span<const Source> sources) {
  const size_t sentences = sources.size() / members_.size();
  for (size_t i = 0; i < members_.size(); ++i)
    members_[i].backend->encode(sources.subspan(i * sentences, sentences));
}

void CpuEnsemble::release(int slot) {
  for (const Member& member : members_) member.backend->release(slot);
}

const Selection& CpuEnsemble::advance(const Step& step) {
  outputs_.clear();
  for (const Member& member : members_) outputs_.push_back(member.backend->run_step(step));
  return members_[0].backend->select(outputs_, step.choice);
}

std::span<const float> CpuEnsemble::attention(int slot, int row) {
  attention_.clear();
  int count = 0;
  for (const auto& [backend, attends] : members_) {
    const std::span<const float> weights = backend->attention(slot, row);
    if (!attends || weights.empty()) continue;
    attention_.resize(std::max(attention_.size(), weights.size()));
    for (size_t i = 0; i < weights.size(); ++i) attention_[i] += weights[i];
    ++count;
  }
  for (float& weight : attention_) weight /= float(count);
  return attention_;
}

}  // namespace fastnmt
