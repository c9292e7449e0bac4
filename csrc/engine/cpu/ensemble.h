// Several models that advance together, and choose from the mean of their probabilities.
#pragma once

#include "csrc/engine/cpu/backend.h"

namespace fastnmt {

class CpuEnsemble final : public Backend {
 public:
  struct Member {
    CpuBackend* backend;
    bool attends;  // Whether its attention, if it has any, counts towards the mean.
  };

  explicit CpuEnsemble(std::vector<Member> members) : members_(std::move(members)) {}

  void encode(std::span<const Source> sources) override;
  void release(int slot) override;
  const Selection& advance(const Step& step) override;
  std::span<const float> attention(int slot, int row) override;

 private:
  std::vector<Member> members_;
  std::vector<cpu::Output> outputs_;
  std::vector<float> attention_;
};

}  // namespace fastnmt
