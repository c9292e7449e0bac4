/* A network's states, and bad arguments. It has 5 inputs, 3 outputs and 37 floats of state. */
#include <pthread.h>

#include "check.h"

enum { FRAMES = 20, STREAMS = 4, INPUTS = 5, OUTPUTS = 3, STATE = 37 };

static fastnmt_network* network;
static float x[FRAMES][STREAMS][INPUTS], expected[FRAMES][STREAMS][OUTPUTS];

static void* new_state(size_t streams) {
  const size_t bytes = fastnmt_network_state_bytes(network, streams);
  void* state = memset(malloc(bytes), 0xFF, bytes);
  CHECK(fastnmt_network_reset(network, state, bytes, streams, NULL) == FASTNMT_OK);
  return state;
}

static void run(void* state, const void* from, size_t frames, void* to) {
  CHECK(fastnmt_network_run(network, state, from, frames, to, NULL) == FASTNMT_OK);
}

/* The reference is each stream alone, a frame at a time, which other tests compare with PyTorch. */
static void begin(void) {
  CHECK(fastnmt_network_load(model_path, NULL, &network, NULL) == FASTNMT_OK);
  for (int stream = 0; stream < STREAMS; ++stream) {
    void* state = new_state(1);
    for (int frame = 0; frame < FRAMES; ++frame) {
      for (int i = 0; i < INPUTS; ++i) x[frame][stream][i] = (float)(rand() % 200 - 100) / 50;
      run(state, x[frame][stream], 1, expected[frame][stream]);
    }
    free(state);
  }
}

static void* all_at_once(void* unused) {
  float y[FRAMES][STREAMS][OUTPUTS];
  void* state = new_state(STREAMS);
  run(state, x, FRAMES, y);
  CHECK(memcmp(y, expected, sizeof y) == 0);
  free(state);
  return unused;
}

static void threads_share_a_network_from_memory(void) {
  begin();
  fastnmt_network_free(network);
  size_t size;
  char* bytes = read_unaligned(model_path, &size);
  CHECK(fastnmt_network_load_memory(bytes, size, NULL, &network, NULL) == FASTNMT_OK);
  free((char*)memset(bytes, 0xFF, size) - 1);
  const fastnmt_network_info* info = fastnmt_network_get_info(network);
  CHECK(info->inputs == INPUTS && info->outputs == OUTPUTS && info->state_size == STATE);
  CHECK(strcmp(info->precision, "fp32") == 0 && *info->isa);
  pthread_t threads[8];
  for (int i = 0; i < 8; ++i) CHECK(pthread_create(&threads[i], NULL, all_at_once, NULL) == 0);
  for (int i = 0; i < 8; ++i) pthread_join(threads[i], NULL);
  fastnmt_network_free(network);
}

static void copying_resetting_and_moving(void) {
  begin();
  float y[FRAMES][STREAMS][OUTPUTS], frame[STREAMS][INPUTS];
  void* first = new_state(STREAMS);
  run(first, x, 7, y);
  const size_t bytes = fastnmt_network_state_bytes(network, STREAMS);
  float* block = malloc(bytes + sizeof(float));
  void *copy = memcpy(block + 1, first, bytes), *alone = new_state(1);
  free(first);

  memcpy(fastnmt_network_stream_state(network, alone, 0),
         fastnmt_network_stream_state(network, copy, 2), STATE * sizeof(float));
  run(alone, x[7][2], 1, y);
  CHECK(memcmp(y, expected[7][2], sizeof expected[7][2]) == 0);

  CHECK(fastnmt_network_reset_stream(network, copy, 3, NULL) == FASTNMT_OK);
  memcpy(frame, x[7], sizeof frame);
  memcpy(frame[3], x[0][3], sizeof frame[3]);
  run(copy, frame, 1, y);
  CHECK(memcmp(y, expected[7], 3 * sizeof expected[7][0]) == 0);
  CHECK(memcmp(y[0][3], expected[0][3], sizeof y[0][3]) == 0);
  free(block);
  free(alone);
  fastnmt_network_free(network);
}

#define BAD(call, words) REFUSED(call, FASTNMT_BAD_INPUT, words)
#define RUN(state, x, frames, y) fastnmt_network_run(network, state, x, frames, y, &error)

static void bad_arguments(void) {
  begin();
  float y[FRAMES][STREAMS][OUTPUTS], *in = x[0][0], *out = y[0][0], zeros[64] = {0};
  char* state = new_state(STREAMS);
  const size_t bytes = fastnmt_network_state_bytes(network, STREAMS);
  BAD(fastnmt_network_run(NULL, state, in, 1, out, &error), "network is NULL");
  BAD(RUN(NULL, in, 1, out), "state is NULL");
  BAD(RUN(state + 1, in, 1, out), "state is not aligned");
  BAD(RUN(zeros, in, 1, out), "call fastnmt_network_reset first");
  BAD(RUN(state, NULL, 1, out), "x is NULL");
  BAD(RUN(state, in, 1, NULL), "y is NULL");
  BAD(RUN(state, in, (size_t)-1, out), "the limit is 536870911");
  BAD(RUN(state, in, 1u << 29, out), "the limit is 536870911");
  BAD(RUN(state, in, 1, in), "x overlaps y");
  BAD(RUN(state, in, 1, in + STREAMS * INPUTS - 1), "x overlaps y");
  BAD(RUN(state, out + STREAMS * OUTPUTS - 1, 1, out), "x overlaps y");
  BAD(RUN(state, in, 1, fastnmt_network_stream_state(network, state, 1)), "overlaps the state");
  BAD(fastnmt_network_reset(network, state, bytes - 1, STREAMS, &error), "4 streams need");
  BAD(fastnmt_network_reset(network, state, bytes, 0, &error), "streams is 0");
  BAD(fastnmt_network_reset(network, state, bytes, (size_t)-1, &error), "it must be from 1");
  BAD(fastnmt_network_reset(network, NULL, bytes, 1, &error), "state is NULL");
  BAD(fastnmt_network_reset_stream(network, state, 4, &error), "stream is 4; the state has 4");
  CHECK(!fastnmt_network_stream_state(network, state, 4) && !fastnmt_network_get_info(NULL));
  CHECK(!fastnmt_network_state_bytes(NULL, 1) && !fastnmt_network_state_bytes(network, 0));

  fastnmt_network* other;
  fastnmt_model* model;
  fastnmt_load_options options;
  fastnmt_load_options_init(&options, sizeof options);
  options.precision = "int8";
  BAD(fastnmt_network_load(model_path, &options, &other, &error), "was saved in fp32");
  REFUSED(fastnmt_model_load(model_path, NULL, &model, &error), FASTNMT_BAD_MODEL,
          "streaming network");
  fastnmt_network_free(other);

  run(state, NULL, 0, NULL);
  run(state, x, FRAMES, y);
  CHECK(memcmp(y, expected, sizeof y) == 0);
  free(state);
  fastnmt_network_free(network);
}

int main(int argc, char** argv) {
  const Case cases[] = {
      {"threads_share_a_network_from_memory", threads_share_a_network_from_memory},
      {"copying_resetting_and_moving", copying_resetting_and_moving},
      {"bad_arguments", bad_arguments}};
  return run_case(argc, argv, cases, COUNT(cases));
}
