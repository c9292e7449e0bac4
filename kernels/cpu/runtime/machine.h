// What the kernels need from the processor and the operating system, apart from vectors.
#pragma once

#include <cstdint>

namespace fastnmt::cpu {

// Cores that this process may use, by its affinity and its cgroup's quota.
int usable_cores();

// One core's L2, or a common size where the system does not say.
int64_t private_cache_bytes();

// The core that this thread is on, or -1 where the system does not say.
int current_core();

// Moves this thread to another of the cores that it may use, if any. Its affinity ends as it was.
void leave_core(int core);

// One turn of a spin loop.
void relax();

// Treats denormal numbers as zero on this thread, and restores its flags at the end of the scope.
// A decaying state would otherwise slow every product down.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;

 private:
  uint64_t saved_ = 0;
};

}  // namespace fastnmt::cpu
