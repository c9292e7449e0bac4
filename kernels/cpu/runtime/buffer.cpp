#include "kernels/cpu/runtime/buffer.h"

#include <sys/mman.h>

#include <new>

namespace fastnmt::cpu {

void* allocate(size_t bytes, Pages pages) {
  constexpr size_t kHugePage = 2 << 20;
  const bool huge = pages == Pages::kHuge && bytes >= kHugePage / 4;
  const size_t alignment = huge ? kHugePage : 64;
  bytes = round_up(std::max<size_t>(bytes, 1), alignment);
  void* data = std::aligned_alloc(alignment, bytes);
  if (!data) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);  // Only advice, so failure does not matter.
#endif
  return data;
}

}  // namespace fastnmt::cpu
