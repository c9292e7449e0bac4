// What the layers' bindings share.
#pragma once

#include "csrc/python/tensor.h"
#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::python {

// `fastnmt._native.Layers`: the layers, on one instruction set.
struct Layers {
  const cpu::Kernels& kernels;
};

// Runs body(team, scratch) without the GIL, on as many threads as `work` is worth. Tensors run on
// PyTorch's threads, unless `own_threads`. Each thread keeps its Scratch for the next call, unless
// `largest`, the most numbers in one of its buffers, makes that too much to hold on to.
template <class Scratch, class Body>
void compute(const Tensor& x, int threads, int64_t work, int64_t largest, const Body& body,
             bool own_threads = false) {
  constexpr int64_t kMostKept = 1 << 24;
  // Gathering a team costs several times as much as handing it a task.
  constexpr int kGatheringCost = 4;
  thread_local Scratch kept;
  std::optional<Scratch> passing;
  Scratch& scratch = largest > kMostKept ? passing.emplace() : kept;
  // Taking the GIL back can take longer than a small call.
  std::optional<py::gil_scoped_release> release;
  if (cpu::Team::worth(2, work) > 1) release.emplace();
  cpu::Team::with(cpu::Team::worth(threads, work / kGatheringCost),
                  own_threads || x.is_numpy() ? cpu::Threads::kOwn : cpu::Threads::kHosts,
                  [&](cpu::Team& team) { body(team, scratch); });
}

cpu::Cell parse_cell(std::string_view name);

void bind_recurrent(py::module_& module, py::class_<Layers>& layers);
void bind_training(py::module_& module);
void bind_grconv(py::class_<Layers>& layers);

}  // namespace fastnmt::python
