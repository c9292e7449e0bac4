/* A fixed batch for any model whose EOS is 0, and a digest of its translations. */
#ifndef BATCH_H
#define BATCH_H

#include "check.h"

/* Enough for two threads to take a batch each. */
enum { SENTENCES = 40, LONGEST = 9 };

static int32_t batch_ids[SENTENCES][LONGEST];
static fastnmt_ids batch[SENTENCES];

static inline void make_batch(int32_t vocabulary) {
  for (int i = 0; i < SENTENCES; ++i) {
    const int length = 2 + i % (LONGEST - 1);
    for (int j = 0; j < length - 1; ++j)
      batch_ids[i][j] = 2 + (307 + 131 * i + 17 * j) % (vocabulary - 2);
    batch[i].ids = batch_ids[i];
    batch[i].count = (size_t)length;
  }
}

static inline fastnmt_model* load(int threads) {
  fastnmt_load_options options;
  fastnmt_load_options_init(&options, sizeof options);
  options.threads = threads;
  fastnmt_model* model;
  CHECK(fastnmt_model_load(model_path, &options, &model, NULL) == FASTNMT_OK);
  make_batch(fastnmt_model_get_source(model, 0)->size);
  return model;
}

static inline uint64_t mix(uint64_t hash, const void* data, size_t size) {
  for (size_t i = 0; i < size; ++i) hash = (hash ^ ((const uint8_t*)data)[i]) * 1099511628211u;
  return hash;
}

static inline uint64_t digest_of(const fastnmt_results* results, size_t count) {
  uint64_t hash = 1;
  for (size_t i = 0; i < count; ++i) {
    const fastnmt_hypothesis* best = fastnmt_results_get(results, i, 0);
    CHECK(best && best->count && best->log_prob < 0);
    hash = mix(hash, best->ids, best->count * sizeof *best->ids);
    hash = mix(hash, &best->log_prob, sizeof best->log_prob);
    hash = mix(hash, &best->score, sizeof best->score);
  }
  return hash;
}

/* Of every bit of the first `count` sentences' best translations. */
static inline uint64_t digest(const fastnmt_model* model, size_t count) {
  fastnmt_results* results;
  CHECK(fastnmt_translate(model, batch, count, NULL, &results, NULL) == FASTNMT_OK);
  const uint64_t hash = digest_of(results, count);
  fastnmt_results_free(results);
  return hash;
}

#endif
