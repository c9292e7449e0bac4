// What the engine needs from a kind of device: models loaded on it, and searches run on those.
#pragma once

#include "csrc/engine/program.h"
#include "csrc/engine/search.h"

namespace fastnmt {

// Runs searches on one model, or on an ensemble's. Any number of threads may call it.
class Runner {
 public:
  virtual ~Runner() = default;
  // Takes now whatever memory is planned ahead, and not in the first search.
  virtual void reserve() {}
  // Calls `between_steps` on the caller's thread only. Returns the multiply-adds executed.
  virtual int64_t run(Search& search, const std::function<void()>& between_steps) = 0;
};

// A program with its weights on a device.
class LoadedModel {
 public:
  LoadedModel(Program program, std::string device, std::string precision)
      : program(std::move(program)), device(std::move(device)), precision(std::move(precision)) {}
  LoadedModel(ModelFile& file, std::string device, std::string precision)
      : LoadedModel(Program(file), std::move(device), std::move(precision)) {}
  virtual ~LoadedModel() = default;

  // The CPU's instruction set, or the GPU's name.
  virtual const char* isa() const = 0;
  // `members` are all of this model's class and device, and outlive the result.
  virtual std::unique_ptr<Runner> runner(std::span<const LoadedModel* const> members,
                                         int threads) const = 0;

  const Program program;
  const std::string device, precision;
};

struct EngineOptions {
  std::optional<std::string> precision;  // By default, as stored; a GPU widens int8 to fp32.
  std::optional<int> threads;            // By default, the usable cores.
  std::string isa;                       // By default, FASTNMT_ISA or the fastest.
  std::string device = "cpu";            // Or "cuda", or "cuda:N".
  std::string cuda_library;              // The path of the kernels for those.
};

std::shared_ptr<const LoadedModel> load_on_cpu(ModelFile& file, const EngineOptions& options,
                                               int threads);
std::shared_ptr<const LoadedModel> load_on_cuda(ModelFile& file, const EngineOptions& options);

}  // namespace fastnmt
