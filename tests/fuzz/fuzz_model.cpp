// The libFuzzer target: whatever the file, loading and running it either works or throws
// InputError.
#include <cmath>
#include <cstdio>

#include "csrc/engine/engine.h"
#include "csrc/engine/errors.h"
#include "csrc/engine/network.h"
#include "tests/fuzz/file_maker.h"
#include "tests/fuzz/mutator.h"

namespace fastnmt::fuzz {
namespace {

struct Tally {
  int inputs = 0, opened = 0, searched = 0, streamed = 0;

  ~Tally() {
    std::fprintf(stderr, "Of %d inputs, %d passed the checksum; %d translated and %d streamed\n",
                 inputs, opened, searched, streamed);
  }
} tally;

void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "It is not true that %s\n", claim);
  std::abort();
}

// Tokens repeat, so that rows are shared, and the vocabulary's last is among them.
Request request_for(const Program& program, int tokens) {
  const int vocabulary = std::max(program.source_vocabulary, 1);
  Tokens ids(size_t(std::min(tokens, program.most_source_tokens + 1)) * program.source_width);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = vocabulary - 1 - int(i % 3) % vocabulary;
  return {.sources = {ids}};
}

void search(const Engine& engine, uint32_t choice) {
  const auto flip = [&] { return bool((choice >>= 1) & 1); };
  const Program& program = engine.program();
  std::vector<Request> requests;
  for (const int tokens : {flip() ? 5 : 2, 1, 4}) requests.push_back(request_for(program, tokens));
  const bool score_only = flip();
  if (score_only) {
    requests.push_back(requests[1]);  // The same source, so that its targets make a tree.
    for (Request& request : requests)
      request.prefix = {program.target_vocabulary - 1, int32_t(flip()), 0};
  }
  SearchOptions options{.beam_size = 3, .n_best = 2, .max_length = 3, .attention = true};
  options.gnmt = flip();
  options.min_length = flip() ? 2 : 0;
  options.no_repeat_ngram = flip();
  options.score_only = score_only;
  options.sample = flip() && !score_only;
  options.top_k = flip() ? 2 : 0;

  const auto together = engine.search(requests, options).hypotheses.back();
  ++tally.searched;
  // This finds reads of the wrong row or of stale memory, which no sanitizer sees.
  const auto alone = engine.search({&requests.back(), 1}, options).hypotheses.back();
  require(alone.size() == together.size(), "a sentence has as many results alone as in a batch");
  for (size_t i = 0; i < alone.size(); ++i) {
    require(alone[i].tokens == together[i].tokens && alone[i].log_prob == together[i].log_prob,
            "a sentence has the same results alone as in a batch");
  }
}

// Every buffer has exactly the size that the interface asks for.
void stream(const Network& network, uint32_t choice) {
  const bool cheap = network.multiply_adds() + network.inputs() < 2000;
  const int streams = cheap && choice % 16 == 0 ? 130 : 1 + choice % 3;
  const int frames = cheap && choice % 16 == 1 ? 35 : 2;
  const size_t inputs = size_t(streams) * network.inputs();
  const size_t outputs = size_t(streams) * network.outputs();
  std::vector<float> x(frames * inputs), whole(frames * outputs), single(whole.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = float(i % 7) - 3;
  std::vector<char> state(network.state_bytes(streams));

  network.reset(state.data(), streams);
  network.run(state.data(), streams, x.data(), frames, whole.data());
  ++tally.streamed;
  for (int i = 0; i < streams; ++i) network.reset_stream(state.data(), i);
  for (int i = 0; i < frames; ++i)
    network.run(state.data(), streams, &x[i * inputs], 1, &single[i * outputs]);
  const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  require(std::equal(whole.begin(), whole.end(), single.begin(), same),
          "frames give the same outputs one at a time as together");
}

void run(std::span<const std::byte> bytes, uint32_t choice) {
  ModelFile file(bytes);
  ++tally.opened;
  if (file.manifest().find("network")) return stream(Network(file, "portable"), choice);
  EngineOptions options{.threads = 1, .isa = "portable"};
  options.precision = choice & 1 ? "int8" : "fp32";
  search(Engine(file, options), choice);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string text = make_file(input);
  // With no spare capacity, so that a read past its end is seen.
  const std::vector<char> file(text.begin(), text.end());
  ++tally.inputs;
  try {
    run(std::as_bytes(std::span(file)), crc32(0, data, size));
    note_success(input);
  } catch (const InputError& error) {
    static const bool verbose = std::getenv("FUZZ_VERBOSE");
    if (verbose) std::fprintf(stderr, "Refused: %s\n", error.what());
  }
  return 0;
}

}  // namespace fastnmt::fuzz
