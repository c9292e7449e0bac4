// Runs CpuModels for one search at a time.
#pragma once

#include "csrc/engine/cpu/model.h"

namespace fastnmt {

// One model's sentences and rows.
class CpuMember {
 public:
  explicit CpuMember(const CpuModel& model);

  // Starts a search, which `team` must outlive.
  void begin(cpu::Team& team);
  int batch_tokens() const { return model_.batch_tokens(); }
  int64_t multiply_adds() const { return frame_.context.multiply_adds; }

  void encode(std::span<const Source> sources);
  void release(int slot);
  cpu::Output run_step(const Step& step);
  const Selection& select(std::span<const cpu::Output> outputs, const Choice& choice);
  std::span<const float> attention(int slot, int row) const;

 private:
  void keep(int sentence, Memory& memory);
  void gather_states(const Step& step);

  const CpuModel& model_;
  const Program& program_;
  Frame frame_;
  std::vector<Memory> slots_;
  Tokens source_;
  Distinct parents_;
  std::vector<int32_t> origins_;
  // A state is gathered here while the last step's values can still be read.
  std::vector<cpu::Buffer<float>> spare_states_;
  // For each state, where each row of the last step left its next value.
  std::vector<std::vector<const float*>> next_states_;
  Selection selection_;
};

// Its members advance together, and choose from the mean of their probabilities.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::span<const std::unique_ptr<CpuMember>> members) : members_(members) {}

  Capacity capacity() const override;
  void encode(int member, std::span<const Source> sources) override;
  void release(int slot) override;
  const Selection& advance(const Step& step) override;
  std::span<const float> attention(int member, int slot, int row) const override;

 private:
  const std::span<const std::unique_ptr<CpuMember>> members_;
  std::vector<cpu::Output> outputs_;
};

}  // namespace fastnmt
