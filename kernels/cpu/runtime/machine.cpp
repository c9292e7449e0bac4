#include "kernels/cpu/runtime/machine.h"

#ifdef __linux__
#include <sched.h>
#endif
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <locale>
#include <string>
#include <thread>

namespace fastnmt::cpu {

#ifdef __linux__

namespace {

constexpr double kNoQuota = std::numeric_limits<double>::infinity();

// The host's locale might take the space between two numbers for a thousands separator.
std::ifstream open_numbers(const std::string& path) {
  std::ifstream file;
  file.imbue(std::locale::classic());
  file.open(path);
  return file;
}

// cgroup v2 keeps both numbers in one file, and v1 in two. "max" and -1 mean no quota.
double quota_in(const std::string& group) {
  double quota = 0, period = 0;
  if (!(open_numbers("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period)) {
    open_numbers("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_quota_us") >> quota;
    open_numbers("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kNoQuota;
}

// The tightest quota from this process's group up to the root.
double cgroup_quota() {
  double quota = quota_in("");
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::") && line.find(":cpu:") == line.npos &&
        line.find(":cpu,") == line.npos)
      continue;
    for (std::string group = line.substr(std::min(line.find('/'), line.size())); group.size() > 1;
         group.resize(group.rfind('/')))
      quota = std::min(quota, quota_in(group));
  }
  return quota;
}

}  // namespace

int usable_cores() {
  double cores = std::thread::hardware_concurrency();
  if (cpu_set_t set; sched_getaffinity(0, sizeof set, &set) == 0) cores = CPU_COUNT(&set);
  return std::max(1, int(std::min(cores, std::round(cgroup_quota()))));
}

int current_core() { return sched_getcpu(); }

void leave_core(int core) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

int usable_cores() { return std::max(1, int(std::thread::hardware_concurrency())); }
int current_core() { return -1; }
void leave_core(int) {}

#endif

int64_t private_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes;
#endif
  return 1 << 20;
}

#if defined(__x86_64__)

void relax() { __builtin_ia32_pause(); }
FlushDenormals::FlushDenormals() : saved_(__builtin_ia32_stmxcsr()) {
  constexpr unsigned kFlushOutputs = 0x8000, kFlushInputs = 0x40, kMaskTraps = 0x1F80;
  __builtin_ia32_ldmxcsr(kFlushOutputs | kFlushInputs | kMaskTraps);  // And round to nearest.
}
FlushDenormals::~FlushDenormals() { __builtin_ia32_ldmxcsr(unsigned(saved_)); }

#elif defined(__aarch64__)

void relax() { asm volatile("yield"); }
FlushDenormals::FlushDenormals() {
  asm volatile("mrs %0, fpcr" : "=r"(saved_));
  asm volatile("msr fpcr, %0" : : "r"(uint64_t{1} << 24));
}
FlushDenormals::~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }

#else

void relax() {}
FlushDenormals::FlushDenormals() = default;
FlushDenormals::~FlushDenormals() = default;

#endif

}  // namespace fastnmt::cpu
