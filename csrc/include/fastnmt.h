/* fastnmt's C interface. docs/embedding.md is the guide.
 *
 * - A function that can fail returns a status and writes why into `error`, which may be NULL. It
 *   sets a handle that it was to create to NULL, and every other handle still works.
 * - No function keeps a pointer to its arguments.
 * - Threads may share a handle until it is freed, and a forked child may go on using it.
 * - A `_free` function accepts NULL, and a function that describes a handle gives NULL for it.
 * - Structs that the library returns, and the options, may gain fields at their ends.
 */
#ifndef FASTNMT_H
#define FASTNMT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* The library's version, such as "0.1.0". */
const char* fastnmt_version(void);

/* ---- Errors ---- */

typedef enum fastnmt_status {
  FASTNMT_OK = 0,
  FASTNMT_BAD_INPUT = 1, /* An argument or an option is wrong. */
  FASTNMT_BAD_MODEL = 2, /* The file is missing, damaged or of the wrong kind. */
  FASTNMT_CANCELLED = 3,
  FASTNMT_OUT_OF_MEMORY = 4,
  FASTNMT_FAILED = 5 /* Anything else. */
} fastnmt_status;

typedef struct fastnmt_error {
  char message[1024]; /* Ends with NUL. Only a failure writes it. */
} fastnmt_error;

/* ---- Translation models ---- */

/* A translator, a language model or an ensemble. */
typedef struct fastnmt_model fastnmt_model;

typedef struct fastnmt_load_options {
  size_t size;           /* Set by fastnmt_load_options_init. */
  const char* precision; /* "fp32" or "int8". NULL: as stored. */
  const char* isa;       /* An instruction set's name. NULL: FASTNMT_ISA, or the fastest. */
  int64_t threads;       /* The most that one call uses. 0: every core that the process may use. */
} fastnmt_load_options;

/* Sets the defaults. `size` is `sizeof *options`. */
void fastnmt_load_options_init(fastnmt_load_options* options, size_t size);

/* `path` is a model file or a training run's folder. `options` may be NULL. */
fastnmt_status fastnmt_model_load(const char* path, const fastnmt_load_options* options,
                                  fastnmt_model** model, fastnmt_error* error);

/* The same for a file's bytes, at any alignment. They may be freed afterwards. */
fastnmt_status fastnmt_model_load_memory(const void* bytes, size_t size,
                                         const fastnmt_load_options* options, fastnmt_model** model,
                                         fastnmt_error* error);

/* The members must have the same target tokenizer. The ensemble shares their weights, and they may
 * be freed before it. */
fastnmt_status fastnmt_model_ensemble(fastnmt_model* const* members, size_t count,
                                      fastnmt_model** model, fastnmt_error* error);

void fastnmt_model_free(fastnmt_model* model);

/* For an ensemble, `manifest`, `precision`, `isa` and `threads` are the first member's. */
typedef struct fastnmt_model_info {
  const char* manifest; /* JSON, as in docs/model-file.md. */
  const char* precision;
  const char* isa;
  int64_t parameters;
  int32_t threads;
  /* How many ways each sentence is tokenised: 1 for a translator, 0 for a language model, and in an
   * ensemble, the number of distinct source tokenizers. */
  int32_t sources;
  int32_t attended_source; /* The one that attention is over, or -1 without attention. */
} fastnmt_model_info;

typedef struct fastnmt_vocabulary {
  /* "sentencepiece", another kind from docs/model-file.md, or "none" if the file has no bytes. */
  const char* kind;
  const char* tokenizer; /* The stored bytes, which may hold NUL. */
  size_t tokenizer_size;
  int32_t size;        /* Ids run from 0 to size - 1. */
  int32_t width;       /* Ids for each token: 1, except in a model that reads spellings. */
  int32_t most_tokens; /* In a sentence, before its EOS. */
  int32_t eos;         /* -1 if only the tokenizer says. */
} fastnmt_vocabulary;

/* These last as long as the model. */
const fastnmt_model_info* fastnmt_model_get_info(const fastnmt_model* model);
const fastnmt_vocabulary* fastnmt_model_get_source(const fastnmt_model* model, size_t index);
const fastnmt_vocabulary* fastnmt_model_get_target(const fastnmt_model* model);

/* ---- Cancelling ---- */

/* A flag that cancels the calls whose options name it, until it is cleared. */
typedef struct fastnmt_stop fastnmt_stop;

fastnmt_status fastnmt_stop_create(fastnmt_stop** stop, fastnmt_error* error);
/* These two are safe from any thread, and in a signal handler. */
void fastnmt_stop_set(fastnmt_stop* stop);
void fastnmt_stop_clear(fastnmt_stop* stop);
void fastnmt_stop_free(fastnmt_stop* stop);

/* ---- Translating and scoring ---- */

typedef struct fastnmt_ids {
  const int32_t* ids; /* May be NULL if `count` is 0. */
  size_t count;
} fastnmt_ids;

/* docs/decoding.md gives the rules and the limits. Each comment starts with the default. */
typedef struct fastnmt_options {
  size_t size; /* Set by fastnmt_options_init. */

  const fastnmt_stop* stop; /* NULL. */
  /* NULL. Called on the calling thread about 20 times a second, with the number of sentences
   * finished. It cancels the call by returning other than 0, and must not longjmp. */
  int (*progress)(void* context, size_t finished);
  void* context;

  const fastnmt_ids* prefixes; /* NULL, or how each sentence's hypotheses start. No EOS. */
  const uint64_t* indices;     /* NULL, or each one's place in a longer stream, for sampling. */

  int32_t beam_size;       /* 5. */
  int32_t n_best;          /* 1. Or the number of samples. */
  double length_penalty;   /* 1. */
  int32_t gnmt;            /* 0. 1: GNMT's penalty, in a beam that does not shrink. */
  int32_t min_length;      /* 0. Tokens before the EOS. */
  int32_t max_length;      /* 0: by the source's length, or 256 tokens for a language model. */
  int32_t no_repeat_ngram; /* 0. Otherwise no run of this many tokens occurs twice. */
  int32_t unsuppressed;    /* -1. A suppressed id to allow: UNK, if you will replace it. */
  int32_t attention;       /* 0. 1: keep the attention's weights. */

  int32_t sample;     /* 0. 1: draw the hypotheses. The next three are only for that. */
  int32_t top_k;      /* 0: every token. */
  double temperature; /* 1. */
  uint64_t seed;      /* 0. The same seed and index draw the same samples. */
} fastnmt_options;

/* Sets the defaults. `size` is `sizeof *options`. */
void fastnmt_options_init(fastnmt_options* options, size_t size);

typedef struct fastnmt_results fastnmt_results;

/* Translates `count` sentences, each of which ends with its tokenizer's EOS. One that has nothing
 * else gets one empty hypothesis. `options` may be NULL.
 *
 * `sources` is (count, info->sources): a sentence's tokenisations stand together. It is not read
 * for a language model, which writes `count` lines. */
fastnmt_status fastnmt_translate(const fastnmt_model* model, const fastnmt_ids* sources,
                                 size_t count, const fastnmt_options* options,
                                 fastnmt_results** results, fastnmt_error* error);

typedef struct fastnmt_hypothesis {
  const int32_t* ids;
  size_t count;
  double log_prob;
  double score; /* log_prob, normalised for length. */
  /* (count, attended_tokens), or NULL unless it was asked for and the model has any. */
  const float* attention;
  size_t attended_tokens;
  int32_t hit_length_limit; /* 1 if it was cut short, and so has no EOS at its end. */
} fastnmt_hypothesis;

/* A sentence's best hypothesis has rank 0. NULL past its last, or past the last sentence. It lasts
 * as long as the results, which may outlive the model. */
const fastnmt_hypothesis* fastnmt_results_get(const fastnmt_results* results, size_t sentence,
                                              size_t rank);
void fastnmt_results_free(fastnmt_results* results);

/* Writes log p(target | source) for each of `count` pairs, or nothing if it fails. End a target
 * with the EOS. Of the options, it reads only `stop`, `progress` and `context`. */
fastnmt_status fastnmt_score(const fastnmt_model* model, const fastnmt_ids* sources,
                             const fastnmt_ids* targets, size_t count,
                             const fastnmt_options* options, double* log_probs,
                             fastnmt_error* error);

/* ---- Streaming networks ---- */

/* A chain of layers from fastnmt.save_layers. It is immutable: each caller brings a state. */
typedef struct fastnmt_network fastnmt_network;

/* A network runs on its caller's thread, so `threads` has no effect, and in the precision that it
 * was saved in, so another is refused. */
fastnmt_status fastnmt_network_load(const char* path, const fastnmt_load_options* options,
                                    fastnmt_network** network, fastnmt_error* error);
fastnmt_status fastnmt_network_load_memory(const void* bytes, size_t size,
                                           const fastnmt_load_options* options,
                                           fastnmt_network** network, fastnmt_error* error);
void fastnmt_network_free(fastnmt_network* network);

/* From here on, nothing allocates, locks or calls the system, even when it fails. */

typedef struct fastnmt_network_info {
  const char* precision;
  const char* isa;
  size_t inputs, outputs; /* Floats in a frame of one stream. */
  size_t state_size;      /* Floats that one stream remembers. */
} fastnmt_network_info;

const fastnmt_network_info* fastnmt_network_get_info(const fastnmt_network* network);

/* The size of a state for this many streams, or 0 unless they are from 1 to 2^31 - 1.
 *
 * A state is the caller's memory, aligned as a float is, and one thread uses it at a time. It holds
 * no pointer, so a copy of its bytes is a state too, with the same version of the library. */
size_t fastnmt_network_state_bytes(const fastnmt_network* network, size_t streams);

/* Makes `bytes` of memory a state whose streams are all at their start. */
fastnmt_status fastnmt_network_reset(const fastnmt_network* network, void* state, size_t bytes,
                                     size_t streams, fastnmt_error* error);

/* Starts one stream afresh, and leaves the others. */
fastnmt_status fastnmt_network_reset_stream(const fastnmt_network* network, void* state,
                                            size_t stream, fastnmt_error* error);

/* One stream's `state_size` floats within the state, to read or to write: each recurrent layer's
 * h, and then an LSTM's c. NULL if there is no such stream. */
float* fastnmt_network_stream_state(const fastnmt_network* network, void* state, size_t stream);

/* Advances every stream. `x` is (frames, streams, inputs) and `y` is (frames, streams, outputs),
 * even for layers that had batch_first. Neither may overlap the other or the state. */
fastnmt_status fastnmt_network_run(const fastnmt_network* network, void* state, const float* x,
                                   size_t frames, float* y, fastnmt_error* error);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
