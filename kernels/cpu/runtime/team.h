// Threads. The process has one pool of workers, which is rebuilt after a fork; a Team borrows some.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/cpu/kernels.h"

namespace fastnmt::cpu {

class Worker;

// Whose threads to work on. A host such as PyTorch keeps OpenMP threads spinning between its
// operations, and a second pool would fight them for the cores.
enum class Threads { kOwn, kHosts };

// The calling thread and the idle workers that it could get. Only that thread may use it.
class Team {
 public:
  // Work is cut for `threads` threads, even if the cores or other teams leave it fewer.
  explicit Team(int threads = 1);
  ~Team();
  Team(const Team&) = delete;

  // Calls body(team), with denormals flushed. Where the host has no OpenMP, the pool serves.
  template <class Body>
  static void with(int threads, Threads whose, const Body& body) {
    gather(threads, whose, &body,
           [](const void* body, Team& team) { (*static_cast<const Body*>(body))(team); });
  }

  int threads() const { return int(workers_.size()) + 1; }
  int wanted() const { return wanted_; }

  // Runs task(0) on this thread and the rest of [0, count) on any. Rethrows a task's exception.
  // Only every `spacing`th thread takes part.
  template <class Task>
  void parallel(int count, const Task& task, int spacing = 1) {
    if (count == 1) return task(0);
    run(count, spacing, &task,
        [](const void* task, int i) { (*static_cast<const Task*>(task))(i); });
  }

  // Calls task(part, team) for each part, with an equal share of these threads.
  template <class Task>
  void divide(int parts, const Task& task) {
    if (parts == 1) return task(0, *this);
    const int size = std::max(1, threads() / parts);
    const auto lead = [&](int part) {
      Team team(workers_.subspan(size > 1 ? part * size : 0, size - 1),
                std::max(1, wanted_ / parts));
      task(part, team);
    };
    parallel(parts, lead, size);
  }

  // How many parts `units` indivisible units, of `work` multiply-adds together, are worth.
  int parts(int units, int64_t work) const { return worth(std::min(units, wanted_), work); }
  static int worth(int most, int64_t work) {
    return int(std::clamp<int64_t>(work / kLeastWork, 1, std::max(1, most)));
  }

  // Calls task(range, part) for `parts` ranges that cover [0, size) and begin at multiples of
  // `grain`.
  template <class Task>
  void split(int size, int grain, int parts, const Task& task) {
    if (parts == 1) return task(Range{0, size}, 0);
    const int64_t units = (int64_t{size} + grain - 1) / grain;
    const auto bound = [&](int i) {
      return int(std::min<int64_t>(units * i / parts * grain, size));
    };
    parallel(parts, [&](int i) { task(Range{bound(i), bound(i + 1)}, i); });
  }

 private:
  // About a microsecond, which is what handing a task to a spinning worker costs.
  static constexpr int64_t kLeastWork = 100'000;

  Team(std::span<Worker* const> workers, int wanted) : wanted_(wanted), workers_(workers) {}
  static void gather(int threads, Threads whose, const void* body,
                     void (*call)(const void*, Team&));
  void run(int count, int spacing, const void* task, void (*call)(const void*, int));

  int wanted_;
  std::vector<Worker*> borrowed_;
  std::span<Worker* const> workers_;
};

}  // namespace fastnmt::cpu
