// `text_driver one|best|samples|score MODEL...` reads lines of a sentence, a tab, and a prefix or a
// target. It prints a line for each hypothesis or score, with a tab between fields. `nul` spoils
// the path.
#include <fastnmt.hpp>
#include <iostream>

namespace {

fastnmt::Translator load(char** paths, size_t count) {
  if (count == 1) return fastnmt::Translator(paths[0]);
  std::vector<fastnmt_model*> members(count);
  for (size_t i = 0; i < count; ++i) fastnmt_model_load(paths[i], nullptr, &members[i], nullptr);
  fastnmt_model* ensemble;
  fastnmt_model_ensemble(members.data(), count, &ensemble, nullptr);
  for (fastnmt_model* member : members) fastnmt_model_free(member);
  return fastnmt::Translator(ensemble);
}

void print(const fastnmt::Translation& one) {
  std::cout << one.text << '\t' << one.log_prob << '\t' << one.score << '\t' << one.hit_length_limit
            << '\t' << one.attention.size();
  for (const std::string& token : one.tokens) std::cout << '\t' << token;
  std::cout << '\n';
  for (const fastnmt::Translation& next : one.alternatives) print(next);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string mode = argv[1];
  if (mode == "nul") fastnmt::Translator(std::string(argv[2]) + '\0' + ".old");
  const fastnmt::Translator translator = load(argv + 2, size_t(argc - 2));
  std::vector<std::string> sentences, others;
  for (std::string line; std::getline(std::cin, line);) {
    sentences.push_back(line.substr(0, line.rfind('\t')));
    others.push_back(line.substr(line.rfind('\t') + 1));
  }
  std::cout.precision(17);
  if (mode == "score") {
    for (const double score : translator.score(sentences, others)) std::cout << score << '\n';
    return 0;
  }
  fastnmt::Options options;
  options.n_best = 3;
  options.attention = 1;
  if (mode == "samples") options.sample = 1, options.temperature = 30, options.seed = 4;
  if (mode == "one") {
    print(translator.translate(sentences.at(0), options));
    return 0;
  }
  for (const auto& best : translator.translate_batch(sentences, options, others)) print(best);
  return 0;
} catch (const fastnmt::Error& error) {
  std::cerr << "status " << error.status << ": " << error.what() << '\n';
  return 3;
}
