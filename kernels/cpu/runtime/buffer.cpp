#include "kernels/cpu/runtime/buffer.h"

#include <sys/mman.h>

#include <new>

namespace fastnmt::cpu {

constexpr size_t kHugePage = 2 << 20;

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const uintptr_t start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = round_up(start, kHugePage), end = (start + bytes) / kHugePage * kHugePage;
  // Only advice, so failure does not matter.
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

void* allocate(size_t bytes, Pages pages) {
  const bool huge = pages == Pages::kHuge && bytes > kHugePage / 4;
  const size_t alignment = huge ? kHugePage : 64;
  void* data = std::aligned_alloc(alignment, round_up(std::max<size_t>(bytes, 1), alignment));
  if (!data) throw std::bad_alloc();
  if (huge) prefer_huge_pages(data, std::max(bytes, kHugePage));  // A longer tail stays small.
  return data;
}

}  // namespace fastnmt::cpu
