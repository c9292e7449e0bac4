// Runs a CpuModel for one search at a time.
#pragma once

#include "csrc/engine/cpu/model.h"

namespace fastnmt {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuModel& model);

  // Starts a search, which `team` must outlive.
  void begin(cpu::Team& team);
  int64_t multiply_adds() const { return frame_.context.multiply_adds; }

  void encode(std::span<const Source> sources) override;
  void release(int slot) override;
  const Selection& advance(const Step& step) override;
  std::span<const float> attention(int slot, int row) override;

  // `advance` in two halves, so that an ensemble can choose from all its members' outputs.
  cpu::Output run_step(const Step& step);
  const Selection& select(std::span<const cpu::Output> outputs, const Choice& choice);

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

}  // namespace fastnmt
