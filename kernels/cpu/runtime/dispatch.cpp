#include "kernels/cpu/runtime/dispatch.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(FASTNMT_X86)
#include <cpuid.h>
#elif defined(FASTNMT_ARM) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(FASTNMT_ARM) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace fastnmt::cpu {

// clang-format off
namespace avx512vnni { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace avxvnni { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace neondot { extern const Kernels kKernels; }
namespace neon { extern const Kernels kKernels; }
namespace portable { extern const Kernels kKernels; }
// clang-format on

namespace {

#ifdef FASTNMT_AVX_VNNI
bool has_avx_vnni() {
#ifdef FASTNMT_VNNI_AS_EVEX
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl");
#else
  // Clang 14's __builtin_cpu_supports does not know it. Asked once: a virtual machine traps cpuid.
  static const bool has = [] {
    unsigned eax = 0, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & bit_AVXVNNI;
  }();
  return has;
#endif
}
#endif

#ifdef FASTNMT_ARM
bool has_dot_products() {
#if defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
  int has = 0;
  size_t size = sizeof has;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &has, &size, nullptr, 0) == 0 && has;
#else
  return false;
#endif
}
#endif

}  // namespace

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
#ifdef FASTNMT_AVX_VNNI
  if (has_avx2 && has_avx_vnni()) sets.push_back(&avxvnni::kKernels);
#endif
  if (has_avx2) sets.push_back(&avx2::kKernels);
#endif
#ifdef FASTNMT_ARM
  if (has_dot_products()) sets.push_back(&neondot::kKernels);
  sets.push_back(&neon::kKernels);
#endif
  sets.push_back(&portable::kKernels);
  return sets;
}

const Kernels& choose_kernels(std::string_view name) {
  const std::string origin = name.empty() ? "FASTNMT_ISA" : "isa";
  if (const char* forced = std::getenv("FASTNMT_ISA"); forced && name.empty()) name = forced;
  std::string names;
  for (const Kernels* set : runnable_kernels()) {
    if (name.empty() || name == set->name) return *set;
    names += (names.empty() ? "" : ", ") + std::string(set->name);
  }
  throw std::invalid_argument(origin + " is '" + std::string(name) +
                              "', but this machine runs only " + names);
}

}  // namespace fastnmt::cpu
