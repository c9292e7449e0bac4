/* The C interface from a command line: `driver info|translate|score NAME=VALUE...` prints JSON.
 *
 * Standard input holds the number of sentences, then for each its index, its sources, and its
 * prefix or target. A row of ids starts with their number. */
#include <inttypes.h>

#include "check.h"

static fastnmt_error error;

static void must(fastnmt_status status) {
  if (status == FASTNMT_OK) return;
  fprintf(stderr, "status %d: %s\n", (int)status, error.message);
  fflush(stderr);
  _Exit(3); /* Without a leak check. */
}

static uint64_t read_number(void) {
  uint64_t number = 0;
  CHECK(scanf("%" SCNu64, &number) == 1);
  return number;
}

static fastnmt_ids read_ids(void) {
  const size_t count = (size_t)read_number();
  int32_t* ids = count ? malloc(count * sizeof *ids) : NULL;
  for (size_t i = 0; i < count; ++i) CHECK(scanf("%" SCNd32, &ids[i]) == 1);
  return (fastnmt_ids){ids, count};
}

static void free_rows(fastnmt_ids* rows, size_t count) {
  for (size_t i = 0; i < count; ++i) free((void*)rows[i].ids);
  free(rows);
}

static const char* comma(size_t i) { return i ? "," : ""; }

static void print_vocabulary(const fastnmt_vocabulary* one) {
  printf("{\"kind\":\"%s\",\"size\":%d,\"width\":%d,\"most_tokens\":%d,\"eos\":%d,\"tokenizer\":\"",
         one->kind, one->size, one->width, one->most_tokens, one->eos);
  for (size_t i = 0; i < one->tokenizer_size; ++i) printf("%02x", (uint8_t)one->tokenizer[i]);
  printf("\"}");
}

static void print_info(const fastnmt_model* model) {
  const fastnmt_model_info* info = fastnmt_model_get_info(model);
  printf("{\"version\":\"%s\",\"manifest\":%s,\"precision\":\"%s\",\"isa\":\"%s\",",
         fastnmt_version(), info->manifest, info->precision, info->isa);
  printf("\"parameters\":%" PRId64 ",\"threads\":%d,\"attended_source\":%d,\"target\":",
         info->parameters, info->threads, info->attended_source);
  print_vocabulary(fastnmt_model_get_target(model));
  printf(",\"sources\":[");
  for (size_t i = 0; i < (size_t)info->sources; ++i) {
    printf("%s", comma(i));
    print_vocabulary(fastnmt_model_get_source(model, i));
  }
  printf("]}");
}

static void print_results(const fastnmt_results* results) {
  printf("[");
  for (size_t i = 0; fastnmt_results_get(results, i, 0); ++i) {
    printf("%s[", comma(i));
    const fastnmt_hypothesis* one;
    for (size_t rank = 0; (one = fastnmt_results_get(results, i, rank)); ++rank) {
      printf("%s{\"log_prob\":%.17g,\"score\":%.17g,\"hit_length_limit\":%d,\"ids\":[", comma(rank),
             one->log_prob, one->score, one->hit_length_limit);
      for (size_t j = 0; j < one->count; ++j) printf("%s%d", comma(j), one->ids[j]);
      printf("],\"attention\":[");
      for (size_t j = 0; j < one->count * one->attended_tokens; ++j)
        printf("%s%.17g", comma(j), (double)one->attention[j]);
      printf("]}");
    }
    printf("]");
  }
  printf("]");
}

static void decode(const fastnmt_model* model, fastnmt_options* options, int scoring) {
  const size_t count = (size_t)read_number();
  const size_t ways = (size_t)fastnmt_model_get_info(model)->sources;
  fastnmt_ids* sources = ways ? calloc(count * ways + 1, sizeof *sources) : NULL;
  fastnmt_ids* targets = calloc(count + 1, sizeof *targets);
  uint64_t* indices = calloc(count + 1, sizeof *indices);
  double* scores = calloc(count + 1, sizeof *scores);
  for (size_t i = 0; i < count; ++i) {
    if ((indices[i] = read_number()) != i) options->indices = indices;
    for (size_t way = 0; way < ways; ++way) sources[i * ways + way] = read_ids();
    if ((targets[i] = read_ids()).count) options->prefixes = targets;
  }
  fastnmt_results* results = NULL;
  if (scoring) {
    must(fastnmt_score(model, sources, targets, count, NULL, scores, &error));
    printf("[");
    for (size_t i = 0; i < count; ++i) printf("%s%.17g", comma(i), scores[i]);
    printf("]");
  } else {
    must(fastnmt_translate(model, sources, count, options, &results, &error));
    print_results(results);
  }
  fastnmt_results_free(results);
  free_rows(sources, count * ways);
  free_rows(targets, count);
  free(indices);
  free(scores);
}

static fastnmt_model* load_memory(const char* path, const fastnmt_load_options* options) {
  size_t size;
  char* bytes = read_unaligned(path, &size);
  fastnmt_model* model;
  must(fastnmt_model_load_memory(bytes, size, options, &model, &error));
  memset(bytes, 0xFF, size);
  free(bytes - 1);
  return model;
}

int main(int argc, char** argv) {
  fastnmt_load_options loading;
  fastnmt_load_options_init(&loading, sizeof loading);
  fastnmt_options options;
  fastnmt_options_init(&options, sizeof options);
  fastnmt_model* members[8];
  size_t count = 0;

  for (int i = 2; i < argc; ++i) {
    char *name = argv[i], *value = strchr(name, '=');
    CHECK(value && count < COUNT(members));
    *value++ = '\0';
#define WHEN(field) if (strcmp(name, #field) == 0)
#define NUMBER(field) WHEN(field) options.field = atoi(value)
    WHEN(precision) loading.precision = value;
    WHEN(isa) loading.isa = value;
    WHEN(threads) loading.threads = atoll(value);
    WHEN(path) must(fastnmt_model_load(value, &loading, &members[count++], &error));
    WHEN(memory) members[count++] = load_memory(value, &loading);
    NUMBER(beam_size);
    NUMBER(n_best);
    NUMBER(gnmt);
    NUMBER(min_length);
    NUMBER(max_length);
    NUMBER(no_repeat_ngram);
    NUMBER(unsuppressed);
    NUMBER(attention);
    NUMBER(sample);
    NUMBER(top_k);
    WHEN(length_penalty) options.length_penalty = atof(value);
    WHEN(temperature) options.temperature = atof(value);
    WHEN(seed) options.seed = strtoull(value, NULL, 10);
  }
  CHECK(count > 0);
  fastnmt_model* model = members[0];
  if (count > 1) {
    must(fastnmt_model_ensemble(members, count, &model, &error));
    while (count) fastnmt_model_free(members[--count]);
  }

  if (strcmp(argv[1], "info") == 0) {
    print_info(model);
  } else {
    decode(model, &options, strcmp(argv[1], "score") == 0);
  }
  fastnmt_model_free(model);
  return 0;
}
