/* Runs a saved network one frame at a time: stream NETWORK < inputs.f32 > outputs.f32
 * Both are raw float32, as NumPy's `tofile` writes. */
#include <fastnmt.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) fail("usage: stream NETWORK < inputs.f32 > outputs.f32");
  fastnmt_error error;
  fastnmt_network* network;
  if (fastnmt_network_load(argv[1], NULL, &network, &error)) fail(error.message);
  const fastnmt_network_info* info = fastnmt_network_get_info(network);

  /* All the memory is taken here, so that fastnmt_network_run needs none. */
  const size_t streams = 1, state_bytes = fastnmt_network_state_bytes(network, streams);
  const size_t x_bytes = info->inputs * sizeof(float), y_bytes = info->outputs * sizeof(float);
  void* state = malloc(state_bytes);
  float *x = malloc(x_bytes), *y = malloc(y_bytes);
  if (!state || !x || !y) fail("out of memory");
  if (fastnmt_network_reset(network, state, state_bytes, streams, &error)) fail(error.message);

  size_t got;
  while ((got = fread(x, 1, x_bytes, stdin)) == x_bytes) {
    if (fastnmt_network_run(network, state, x, 1, y, &error)) fail(error.message);
    if (fwrite(y, y_bytes, 1, stdout) != 1 || fflush(stdout)) fail("cannot write the output");
  }
  if (ferror(stdin)) fail("cannot read the input");
  if (got) fail("the input ends within a frame");

  free(y);
  free(x);
  free(state);
  fastnmt_network_free(network);
  return 0;
}
