/* `plugin LIBRARY MODEL` opens the library, uses it and closes it, again and again. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

#include "check.h"

#define FIND(name)           \
  __typeof__(name)* name##_; \
  CHECK((*(void**)& name##_ = dlsym(library, #name)) != NULL)

int main(int argc, char** argv) {
  CHECK(argc == 3);
  for (int round = 0; round < 5; ++round) {
    void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    CHECK(library != NULL);
    FIND(fastnmt_model_load);
    FIND(fastnmt_score);
    FIND(fastnmt_model_free);
    fastnmt_model* model;
    CHECK(fastnmt_model_load_(argv[2], NULL, &model, NULL) == FASTNMT_OK);
    const int32_t ids[] = {400, 500, 0};
    const fastnmt_ids row = {ids, COUNT(ids)};
    double score = 0;
    CHECK(fastnmt_score_(model, &row, &row, 1, NULL, &score, NULL) == FASTNMT_OK && score < 0);
    fastnmt_model_free_(model);
    CHECK(dlclose(library) == 0);
    /* The workers are in its code, so it must still be there. */
    CHECK(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) != NULL);
    usleep(1000);
  }
  puts("passed");
  return 0;
}
