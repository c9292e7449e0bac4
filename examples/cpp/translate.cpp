// Translates each line of standard input as one sentence: translate MODEL < lines.txt
#include <fastnmt.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " MODEL < lines.txt\n";
    return 2;
  }
  const fastnmt::Translator translator(argv[1]);

  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  // One call for them all: a batch is several times as fast as its sentences one at a time.
  for (const fastnmt::Translation& result : translator.translate_batch(lines))
    std::cout << result.text << '\n';
  return std::cout.flush() ? 0 : 1;
} catch (const fastnmt::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
