// A program bound to the CPU kernels, with its weights packed. It never changes after loading.
#pragma once

#include "csrc/engine/cpu/frame.h"

namespace fastnmt {

class CpuModel {
 public:
  CpuModel(const Program& program, ModelFile& file, Precision precision,
           const cpu::Kernels& kernels);

  const Program& program() const { return program_; }
  const cpu::Kernels& kernels() const { return kernels_; }
  const std::vector<Operation>& encode() const { return encode_; }
  const std::vector<Operation>& step() const { return step_; }
  // The source tokens that a batch should hold.
  int batch_tokens() const { return batch_tokens_; }
  const cpu::Selector& selector() const { return *selector_; }

 private:
  const Program& program_;
  const cpu::Kernels& kernels_;
  const int batch_tokens_;
  std::vector<Operation> encode_, step_;
  std::shared_ptr<const cpu::Selector> selector_;
};

}  // namespace fastnmt
