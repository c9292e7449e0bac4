/* Memory runs out at each allocation in turn: an error code, no leak, and the handle still works.
 */
#define _GNU_SOURCE
#include "allocator.h"
#include "batch.h"

/* The allocation with this number fails; and every later one too, if `for_good`. */
static long failing = -1, allocations;
static int for_good;

static int may_allocate(void) {
  const long number = __atomic_fetch_add(&allocations, 1, __ATOMIC_RELAXED);
  if (failing < 0 || (for_good ? number < failing : number != failing)) return 1;
  errno = ENOMEM;
  return 0;
}

/* Returns how many attempts failed. */
static long exhaust(fastnmt_status (*attempt)(fastnmt_error*), long stride) {
  long failures = 0;
  for (for_good = 0; for_good < 2; ++for_good) {
    for (long number = 0;; number += stride) {
      fastnmt_error error = {""};
      allocations = 0, failing = number;
      const fastnmt_status status = attempt(&error);
      failing = -1;
      if (status == FASTNMT_OK && allocations <= number) break;
      if (status != FASTNMT_OK && status != FASTNMT_OUT_OF_MEMORY) fputs(error.message, stderr);
      CHECK(status == FASTNMT_OK || status == FASTNMT_OUT_OF_MEMORY);
      failures += status != FASTNMT_OK;
    }
  }
  return failures;
}

static fastnmt_model* model;
static size_t sentences;
static uint64_t expected;

static fastnmt_status translate_with(const fastnmt_model* some, fastnmt_error* error) {
  fastnmt_results* results;
  const fastnmt_status status = fastnmt_translate(some, batch, sentences, NULL, &results, error);
  CHECK(status == FASTNMT_OK ? digest_of(results, sentences) == expected : !results);
  fastnmt_results_free(results);
  return status;
}

static fastnmt_status translate(fastnmt_error* error) { return translate_with(model, error); }

static fastnmt_status load_and_translate(fastnmt_error* error) {
  fastnmt_load_options options;
  fastnmt_load_options_init(&options, sizeof options);
  options.threads = 1;
  fastnmt_model* fresh;
  fastnmt_status status = fastnmt_model_load(model_path, &options, &fresh, error);
  if (status == FASTNMT_OK) status = translate_with(fresh, error);
  fastnmt_model_free(fresh);
  return status;
}

static void refer_to_one_thread(size_t count) {
  model = load(1);
  expected = digest(model, sentences = count);
  fastnmt_model_free(model);
}

static void while_loading(void) {
  refer_to_one_thread(1);
  const long before = live_blocks;
  CHECK(exhaust(load_and_translate, 1) > 100);
  CHECK(live_blocks == before);
}

static void on_workers(void) {
  refer_to_one_thread(SENTENCES);
  model = load(2);
  CHECK(exhaust(translate, 101) > 20);
  CHECK(digest(model, SENTENCES) == expected);
  fastnmt_model_free(model);
}

static void while_the_pool_starts(void) {
  refer_to_one_thread(1);
  model = load(2);
  CHECK(exhaust(translate, 1) > 20);
  fastnmt_model_free(model);
}

int main(int argc, char** argv) {
  const Case cases[] = {{"while_loading", while_loading},
                        {"on_workers", on_workers},
                        {"while_the_pool_starts", while_the_pool_starts}};
  return run_case(argc, argv, cases, COUNT(cases));
}
