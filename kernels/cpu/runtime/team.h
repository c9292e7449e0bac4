// Threads. The process has one pool of workers, which is rebuilt after a fork; a Team borrows some.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/cpu/kernels.h"

namespace fastnmt::cpu {

class Worker;

// The calling thread and the idle workers that it could get. Only that thread may use it.
class Team {
 public:
  // Work is cut for `threads` threads, even if the cores or other teams leave it fewer.
  explicit Team(int threads = 1);
  ~Team();
  Team(const Team&) = delete;

  int threads() const { return int(workers_.size()) + 1; }

  // Runs task(0) on this thread and the rest of [0, count) on any. Rethrows a task's exception.
  template <class Task>
  void parallel(int count, const Task& task) {
    if (count == 1) return task(0);
    run(count, &task, [](const void* task, int i) { (*static_cast<const Task*>(task))(i); });
  }

  // How many parts `units` indivisible units, of `work` multiply-adds together, are worth.
  int parts(int units, int64_t work) const {
    return int(std::clamp<int64_t>(work / kLeastWork, 1, std::max(1, std::min(units, wanted_))));
  }

  // Calls task(range, part) for `parts` ranges that cover [0, size) and begin at multiples of
  // `grain`.
  template <class Task>
  void split(int size, int grain, int parts, const Task& task) {
    const int64_t units = (int64_t{size} + grain - 1) / grain;
    const auto bound = [&](int i) {
      return int(std::min<int64_t>(units * i / parts * grain, size));
    };
    parallel(parts, [&](int i) { task(Range{bound(i), bound(i + 1)}, i); });
  }

 private:
  // About a microsecond, which is what handing a task to a spinning worker costs.
  static constexpr int64_t kLeastWork = 100'000;

  void run(int count, const void* task, void (*call)(const void*, int));

  int wanted_;
  std::vector<Worker*> workers_;
};

}  // namespace fastnmt::cpu
