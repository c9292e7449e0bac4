/* Bad arguments and cancellation: an error code each time, and the handle still works. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "batch.h"

static fastnmt_model* model;
static fastnmt_results* results;
static fastnmt_options options;
static uint64_t before;

static void begin(void) {
  model = load(2);
  before = digest(model, 5);
  fastnmt_options_init(&options, sizeof options);
}

static void end(void) {
  CHECK(digest(model, 5) == before);
  fastnmt_model_free(model);
}

#define TRANSLATE(sources, count) \
  fastnmt_translate(model, sources, count, &options, &results, &error)

static void bad_ids(void) {
  begin();
  const int32_t bad[] = {-1, fastnmt_model_get_source(model, 0)->size, INT32_MIN, INT32_MAX};
  for (size_t i = 0; i < COUNT(bad); ++i) {
    const int32_t ids[] = {5, bad[i], 0};
    const fastnmt_ids rows[] = {batch[0], batch[1], {ids, 3}, batch[3]};
    double scores[] = {1, 1, 1, 1};
    results = (fastnmt_results*)&before;
    REFUSED(TRANSLATE(rows, 4), FASTNMT_BAD_INPUT, "source 2 holds the id");
    CHECK(!results);
    REFUSED(fastnmt_score(model, batch, rows, 4, NULL, scores, &error), FASTNMT_BAD_INPUT,
            "target 2 holds the id");
    CHECK(scores[0] == 1);
    options.prefixes = &rows[2];
    REFUSED(TRANSLATE(batch, 1), FASTNMT_BAD_INPUT, "prefix 0 holds the id");
    options.prefixes = NULL;
  }
  const fastnmt_ids empty = {NULL, 0}, unended = {batch[3].ids, 2};
  REFUSED(TRANSLATE(&empty, 1), FASTNMT_BAD_INPUT, "source 0 is empty");
  REFUSED(TRANSLATE(&unended, 1), FASTNMT_BAD_INPUT, "add the EOS, 0");
  double score;
  REFUSED(fastnmt_score(model, batch, &unended, 1, NULL, &score, &error), FASTNMT_BAD_INPUT,
          "target 0 ends with");
  /* Refused by their counts alone: there are not that many ids to read. */
  const fastnmt_ids over = {batch[0].ids, 1026}, negative = {batch[0].ids, (size_t)-1};
  REFUSED(TRANSLATE(&over, 1), FASTNMT_BAD_INPUT, "1025 tokens; the limit is 1024");
  REFUSED(TRANSLATE(&negative, 1), FASTNMT_BAD_INPUT, "the limit is 1024");
  REFUSED(TRANSLATE(batch, (size_t)-1), FASTNMT_OUT_OF_MEMORY, "impossibly large");
  end();
}

static void null_pointers(void) {
  begin();
  const fastnmt_status bad = FASTNMT_BAD_INPUT;
  const fastnmt_ids missing = {NULL, 3};
  fastnmt_model *other = model, *pair[] = {model, NULL};
  double score;
  REFUSED(fastnmt_model_load(NULL, NULL, &other, &error), bad, "path is NULL");
  CHECK(!other);
  REFUSED(fastnmt_model_load(model_path, NULL, NULL, &error), bad, "handle is NULL");
  REFUSED(fastnmt_model_load_memory(NULL, 9, NULL, &other, &error), bad, "bytes is NULL");
  REFUSED(fastnmt_model_ensemble(NULL, 2, &other, &error), bad, "members is NULL");
  REFUSED(fastnmt_model_ensemble(pair, 2, &other, &error), bad, "member 1 is NULL");
  REFUSED(fastnmt_model_ensemble(pair, 0, &other, &error), bad, "at least one model");
  REFUSED(fastnmt_stop_create(NULL, &error), bad, "handle is NULL");
  REFUSED(fastnmt_translate(NULL, batch, 1, NULL, &results, &error), bad, "model is NULL");
  REFUSED(fastnmt_translate(model, batch, 1, NULL, NULL, &error), bad, "handle is NULL");
  REFUSED(TRANSLATE(NULL, 1), bad, "sources is NULL");
  REFUSED(TRANSLATE(&missing, 1), bad, "NULL ids");
  REFUSED(fastnmt_score(NULL, batch, batch, 1, NULL, &score, &error), bad, "model is NULL");
  REFUSED(fastnmt_score(model, NULL, batch, 1, NULL, &score, &error), bad, "sources is NULL");
  REFUSED(fastnmt_score(model, batch, NULL, 1, NULL, &score, &error), bad, "targets is NULL");
  REFUSED(fastnmt_score(model, batch, batch, 1, NULL, NULL, &error), bad, "log_probs is NULL");
  CHECK(fastnmt_translate(model, NULL, 1, NULL, &results, NULL) == bad);

  CHECK(fastnmt_score(model, NULL, NULL, 0, NULL, NULL, NULL) == FASTNMT_OK);
  CHECK(fastnmt_translate(model, NULL, 0, NULL, &results, NULL) == FASTNMT_OK);
  CHECK(results && !fastnmt_results_get(results, 0, 0) && !fastnmt_results_get(NULL, 0, 0));
  fastnmt_results_free(results);
  CHECK(!fastnmt_model_get_info(NULL) && !fastnmt_model_get_target(NULL));
  CHECK(!fastnmt_model_get_source(NULL, 0) && !fastnmt_model_get_source(model, 1));
  fastnmt_options_init(NULL, sizeof options);
  fastnmt_load_options_init(NULL, sizeof(fastnmt_load_options));
  fastnmt_stop_set(NULL);
  fastnmt_stop_clear(NULL);
  fastnmt_stop_free(NULL);
  fastnmt_results_free(NULL);
  fastnmt_model_free(NULL);
  end();
}

static void bad_files(void) {
  size_t size;
  char* bytes = read_unaligned(model_path, &size);
  const fastnmt_status bad = FASTNMT_BAD_MODEL;
  REFUSED(fastnmt_model_load_memory(bytes, 0, NULL, &model, &error), bad, "not a fastnmt model");
  REFUSED(fastnmt_model_load_memory(bytes, size - 1, NULL, &model, &error), bad, "truncated");
  bytes[size / 2] ^= 1;
  REFUSED(fastnmt_model_load_memory(bytes, size, NULL, &model, &error), bad,
          "cannot load the bytes in memory: its checksum is wrong");
  free(bytes - 1);

  /* A long name leaves room for the cause, and a long message ends on a whole character. */
  char name[3001] = "";
  while (strlen(name) < sizeof name - 1) strcat(name, "\xC3\xA9/");
  REFUSED(fastnmt_model_load(name, NULL, &model, &error), bad, "No such file");
  for (size_t start = 0; start < 3; ++start) {
    fastnmt_load_options loading;
    fastnmt_load_options_init(&loading, sizeof loading);
    loading.isa = memset(name, '/', 3);
    loading.isa += start;
    fastnmt_error error;
    CHECK(fastnmt_model_load(model_path, &loading, &model, &error) == FASTNMT_BAD_INPUT);
    CHECK(strstr(error.message, "...") && !strstr(error.message, "\xC3."));
  }
}

static void options_from_other_versions(void) {
  begin();
  struct {
    fastnmt_options known;
    uint64_t added;
  } newer;
  memset(&newer, 0xFF, sizeof newer);
  fastnmt_options_init(&newer.known, sizeof newer);
  CHECK(fastnmt_translate(model, batch, 5, &newer.known, &results, NULL) == FASTNMT_OK);
  CHECK(digest_of(results, 5) == before);
  fastnmt_results_free(results);
  newer.added = 1;
  REFUSED(fastnmt_translate(model, batch, 5, &newer.known, &results, &error), FASTNMT_BAD_INPUT,
          "upgrade it");
  for (int garbage = 0; garbage <= 0xFF; garbage += 0xFF) {
    memset(&options, garbage, sizeof options);
    REFUSED(TRANSLATE(batch, 5), FASTNMT_BAD_INPUT, "call fastnmt_options_init first");
  }
  end();
}

static fastnmt_stop* stop;

/* Hours of work, unless it is cancelled. */
static void translate_until_cancelled(void) {
  static fastnmt_ids many[100000];
  for (size_t i = 0; i < COUNT(many); ++i) many[i] = batch[i % SENTENCES];
  options.min_length = 3000;
  REFUSED(TRANSLATE(many, COUNT(many)), FASTNMT_CANCELLED, "cancelled");
  CHECK(!results);
  options.min_length = 0;
}

static void* stop_soon(void* unused) {
  usleep(300000);
  fastnmt_stop_set(stop);
  return unused;
}

static void cancel_from_a_thread(void) {
  begin();
  CHECK(fastnmt_stop_create(&stop, NULL) == FASTNMT_OK);
  options.stop = stop;
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, stop_soon, NULL) == 0);
  translate_until_cancelled();
  pthread_join(thread, NULL);

  double score;
  REFUSED(fastnmt_score(model, batch, batch, 1, &options, &score, &error), FASTNMT_CANCELLED, "");
  fastnmt_stop_clear(stop);
  CHECK(fastnmt_score(model, batch, batch, 1, &options, &score, NULL) == FASTNMT_OK);
  fastnmt_stop_free(stop);
  end();
}

static void on_interrupt(int number) {
  (void)number;
  fastnmt_stop_set(stop);
}

static int press_ctrl_c(void* context, size_t finished) {
  (void)context, (void)finished;
  return kill(getpid(), SIGINT);
}

static void ctrl_c(void) {
  begin();
  CHECK(fastnmt_stop_create(&stop, NULL) == FASTNMT_OK);
  signal(SIGINT, on_interrupt);
  options.stop = stop;
  options.progress = press_ctrl_c;
  translate_until_cancelled();
  fastnmt_stop_free(stop);
  end();
}

static int calls;

static int cancel_third_call(void* context, size_t finished) {
  CHECK(pthread_equal(*(pthread_t*)context, pthread_self()) && finished < 100000);
  CHECK(digest(model, 5) == before); /* A callback may use the model. */
  return ++calls == 3;
}

static void cancel_from_the_callback(void) {
  begin();
  pthread_t self = pthread_self();
  options.progress = cancel_third_call;
  options.context = &self;
  translate_until_cancelled();
  CHECK(calls == 3);
  end();
}

int main(int argc, char** argv) {
  const Case cases[] = {{"bad_ids", bad_ids},
                        {"null_pointers", null_pointers},
                        {"bad_files", bad_files},
                        {"options_from_other_versions", options_from_other_versions},
                        {"cancel_from_a_thread", cancel_from_a_thread},
                        {"ctrl_c", ctrl_c},
                        {"cancel_from_the_callback", cancel_from_the_callback}};
  return run_case(argc, argv, cases, COUNT(cases));
}
