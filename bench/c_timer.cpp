// The C library's side of the benchmarks. It prints seconds.
//   c_timer batch|singly|score MODEL THREADS [OPTION VALUE ...] < lines
//       the whole, or the median line; then the translations. `score` reads sources, then targets.
//   c_timer step NETWORK
//       the median step of one stream
#include <chrono>
#include <fastnmt.hpp>
#include <iostream>
#include <map>

namespace {

template <class Call>
double seconds(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

fastnmt::Options options_from(char** words, std::string& prefix) {
  fastnmt::Options options;
  const std::map<std::string, int32_t*> fields = {{"beam_size", &options.beam_size},
                                                  {"n_best", &options.n_best},
                                                  {"gnmt", &options.gnmt},
                                                  {"min_length", &options.min_length},
                                                  {"max_length", &options.max_length},
                                                  {"no_repeat_ngram", &options.no_repeat_ngram},
                                                  {"sample", &options.sample},
                                                  {"top_k", &options.top_k},
                                                  {"attention", &options.attention}};
  for (; *words; words += 2) {
    const std::string name = words[0];
    if (name == "prefix") {
      prefix = words[1];
    } else if (name == "seed") {
      options.seed = std::stoul(words[1]);
    } else {
      *fields.at(name) = std::stoi(words[1]);
    }
  }
  return options;
}

void translate(const std::string& mode, char** words) {
  fastnmt::LoadOptions loading;
  loading.threads = std::stoi(words[1]);
  const fastnmt::Translator translator(words[0], loading);
  std::string prefix;
  const fastnmt::Options options = options_from(words + 2, prefix);
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  const std::vector<std::string> prefixes(prefix.empty() ? 0 : lines.size(), prefix);

  translator.translate_batch(std::vector<std::string>(40, "A dog runs."));  // To warm up.
  std::vector<fastnmt::Translation> results;
  std::vector<double> samples;
  if (mode == "batch") {
    samples = {seconds([&] { results = translator.translate_batch(lines, options, prefixes); })};
  } else if (mode == "score") {
    const auto middle = lines.begin() + static_cast<std::ptrdiff_t>(lines.size() / 2);
    const std::vector<std::string> sources(lines.begin(), middle), targets(middle, lines.end());
    samples = {seconds([&] { translator.score(sources, targets); })};
  } else {
    for (const std::string& line : lines)
      samples.push_back(seconds([&] { results.push_back(translator.translate(line, options)); }));
  }
  std::cout << median(samples) << '\n';
  for (const fastnmt::Translation& result : results) std::cout << result.text << '\n';
}

void step(const char* path) {
  using fastnmt::detail::call;
  constexpr int kSamples = 200, kSteps = 100;
  fastnmt_network* network;
  call(fastnmt_network_load, path, nullptr, &network);
  const fastnmt_network_info& info = *fastnmt_network_get_info(network);
  std::vector<char> state(fastnmt_network_state_bytes(network, 1));
  std::vector<float> x(info.inputs, 1), y(info.outputs);
  call(fastnmt_network_reset, network, state.data(), state.size(), size_t{1});
  const auto steps = [&] {
    for (int i = 0; i < kSteps; ++i)
      call(fastnmt_network_run, network, state.data(), x.data(), size_t{1}, y.data());
  };
  std::vector<double> samples;
  for (int i = 0; i < kSamples; ++i) samples.push_back(seconds(steps) / kSteps);
  std::cout << median(samples) << '\n';
  fastnmt_network_free(network);
}

}  // namespace

int main(int, char** argv) {
  const std::string mode = argv[1];
  if (mode == "step") {
    step(argv[2]);
  } else {
    translate(mode, argv + 2);
  }
}
