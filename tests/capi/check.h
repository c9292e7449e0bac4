/* What the C test programs share. A failed check ends the program, and says where. */
#ifndef CHECK_H
#define CHECK_H

#include <fastnmt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)

static inline void check(int holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
  exit(1);
}

/* `call` must pass `&error`, and fail with this status and these words in its message. */
#define REFUSED(call, status, words)                                              \
  do {                                                                            \
    fastnmt_error error = {"(no message)"};                                       \
    const int as_expected = (call) == (status) && strstr(error.message, (words)); \
    if (!as_expected) fprintf(stderr, "%s\n", error.message);                     \
    check(as_expected, #call, __FILE__, __LINE__);                                \
  } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* At an odd address, one byte into a block that the caller frees. */
static inline char* read_unaligned(const char* path, size_t* size) {
  FILE* file = fopen(path, "rb");
  CHECK(file && fseek(file, 0, SEEK_END) == 0);
  *size = (size_t)ftell(file);
  rewind(file);
  char* block = (char*)malloc(*size + 1);
  CHECK(block && fread(block + 1, 1, *size, file) == *size);
  fclose(file);
  return block + 1;
}

typedef struct {
  const char* name;
  void (*run)(void);
} Case;

static const char* model_path __attribute__((unused));

/* For a program that is called as `PROGRAM CASE MODEL`. */
static inline int run_case(int argc, char** argv, const Case* cases, size_t count) {
  CHECK(argc == 3);
  model_path = argv[2];
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(argv[1], cases[i].name) != 0) continue;
    cases[i].run();
    puts("passed");
    return 0;
  }
  return 2;
}

#endif
