// The C library's side of test_c_library.py. It prints seconds.
//   c_timer batch|singly MODEL THREADS < lines   the whole, or the median line; then the lines
//   c_timer step NETWORK                         the median step of one stream
#include <chrono>
#include <fastnmt.hpp>
#include <iostream>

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

void translate(bool singly, const char* path, int threads) {
  fastnmt::LoadOptions loading;
  loading.threads = threads;
  const fastnmt::Translator translator(path, loading);
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);

  std::vector<fastnmt::Translation> results = translator.translate_batch(lines);  // To warm up.
  std::vector<double> samples;
  if (!singly) samples.push_back(seconds([&] { results = translator.translate_batch(lines); }));
  for (size_t i = 0; singly && i < lines.size(); ++i)
    samples.push_back(seconds([&] { results[i] = translator.translate(lines[i]); }));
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
    translate(mode == "singly", argv[2], std::stoi(argv[3]));
  }
}
