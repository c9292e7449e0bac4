/* Stands in for glibc's allocator, in the library too. The program defines may_allocate. */
#ifndef ALLOCATOR_H
#define ALLOCATOR_H

#include <errno.h>
#include <stddef.h>

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

static int may_allocate(void);

static long live_blocks;

static void* counted(void* block) {
  if (block) __atomic_add_fetch(&live_blocks, 1, __ATOMIC_RELAXED);
  return block;
}

void* malloc(size_t size) { return may_allocate() ? counted(__libc_malloc(size)) : NULL; }

void* calloc(size_t count, size_t size) {
  return may_allocate() ? counted(__libc_calloc(count, size)) : NULL;
}

void* realloc(void* block, size_t size) {
  if (!block) return malloc(size);
  return may_allocate() ? __libc_realloc(block, size) : NULL;
}

void* aligned_alloc(size_t alignment, size_t size) {
  return may_allocate() ? counted(__libc_memalign(alignment, size)) : NULL;
}

void* memalign(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }

int posix_memalign(void** block, size_t alignment, size_t size) {
  return (*block = aligned_alloc(alignment, size)) ? 0 : ENOMEM;
}

void free(void* block) {
  if (block) __atomic_sub_fetch(&live_blocks, 1, __ATOMIC_RELAXED);
  __libc_free(block);
}

#endif
