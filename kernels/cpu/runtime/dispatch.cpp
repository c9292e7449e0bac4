#include "kernels/cpu/runtime/dispatch.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace fastnmt::cpu {

// clang-format off
namespace avx512vnni { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace portable { extern const Kernels kKernels; }
// clang-format on

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> sets;
#ifdef FASTNMT_X86
  // These also check that the operating system saves the registers.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vnni")) sets.push_back(&avx512vnni::kKernels);
    sets.push_back(&avx512::kKernels);
  }
  if (has_avx2) sets.push_back(&avx2::kKernels);
#endif
  sets.push_back(&portable::kKernels);
  return sets;
}

const Kernels& choose_kernels(std::string_view name) {
  if (const char* forced = std::getenv("FASTNMT_ISA"); forced && name.empty()) name = forced;
  std::string names;
  for (const Kernels* set : runnable_kernels()) {
    if (name.empty() || name == set->name) return *set;
    names += (names.empty() ? "" : ", ") + std::string(set->name);
  }
  throw std::invalid_argument("FASTNMT_ISA is '" + std::string(name) +
                              "', but this machine runs only " + names);
}

}  // namespace fastnmt::cpu
