// Changes to a manifest that leave it JSON, and often a valid program. Changed bytes alone almost
// never get past the checker. Seeds have one operation on each line.
#include "tests/fuzz/mutator.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <unordered_set>
#include <vector>

#include "tests/fuzz/file_maker.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace fastnmt::fuzz {
namespace {

using Texts = std::vector<std::string>;

// Words that can stand for each other.
const std::vector<Texts> kFamilies = {
    {"add", "multiply", "concat"},
    {"increment", "maxout", "mean", "first", "last", "reverse"},
    {"gelu", "gelu_tanh", "silu", "mish", "hard_sigmoid", "hard_swish", "probabilities",
     "log_probabilities"},
    {"clamp", "softplus"},
    {"dot_scores", "location_scores"},
    {"none", "tanh", "relu", "sigmoid"},
    {"true", "false"},
    {"F32", "I8", "I32", "U8"},
};
constexpr int64_t kNumbers[] = {0,     1,     2,     3,       4,        6,        12,  18,
                                24,    31,    32,    33,      65,       97,       129, 257,
                                1025,  4097,  65535, 65536,   -1,       192,      384, 2049,
                                65537, 32768, 99999, 1 << 28, 1u << 31, 1ll << 32};

// Values are named v and a number, as in the seeds.
enum class Kind { kValue, kNumber, kWord, kTensor };

struct Span {
  size_t begin, size;
};

class Mutator {
 public:
  Mutator(std::string text, unsigned seed) : text_(std::move(text)), random_(seed) {}

  std::string change() {
    do {
      switch (below(9)) {
        case 0:
        case 1:
          rewire();
          break;
        case 2:
          swap_in(below(2) ? Kind::kTensor : Kind::kValue);
          break;
        case 3:
          change_number(false);
          break;
        case 4:
        case 5:
          change_number(true);
          break;
        case 6:
          change_word();
          break;
        case 7:
          insert_operation(std::string(text_));
          break;
        default:
          remove_operation();
      }
    } while (below(4) == 0);
    return text_;
  }

  // One of `donor`'s operations takes a value that is here, and stands for it in a later line.
  std::string insert_operation(const std::string& donor) {
    const std::vector<Span> theirs = operations(donor), ours = operations(text_);
    if (theirs.empty() || ours.empty()) return text_;
    const Span taken = pick(theirs), before = pick(ours);
    std::string line = donor.substr(taken.begin, taken.size);
    const std::vector<Span> names = find(line, Kind::kValue);
    const std::vector<Span> used = find(text_.substr(before.begin, before.size), Kind::kValue);
    const std::vector<Span> earlier = find(text_.substr(0, before.begin), Kind::kValue);
    if (names.empty() || used.size() < 2 || earlier.empty()) return text_;
    Span use = used[1 + below(used.size() - 1)];
    use.begin += before.begin;
    const std::string fresh = "v" + std::to_string(1000 + below(9000));
    for (size_t i = names.size() - 1; i > 0; --i)
      line.replace(names[i].begin, names[i].size, at(below(3) ? use : pick(earlier)));
    line.replace(names[0].begin, names[0].size, fresh);
    for (size_t i = 0; (i = line.find('#', i)) != line.npos;) line.insert(++i, fresh);
    if (below(4)) put(use, fresh);
    return text_.insert(before.begin, line);
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  template <class List>
  auto pick(const List& list) -> std::remove_cvref_t<decltype(list[0])> {
    return list[below(std::size(list))];
  }

  std::string at(Span span) const { return text_.substr(span.begin, span.size); }
  void put(Span span, const std::string& text) { text_.replace(span.begin, span.size, text); }

  // Each is a line that ends in a comma. Its first value is its output.
  static std::vector<Span> operations(const std::string& text) {
    std::vector<Span> lines;
    for (size_t begin = 0, end; (end = text.find('\n', begin)) != text.npos; begin = end + 1) {
      if (text.compare(begin, 9, "{\"output\"") == 0 && text[end - 1] == ',')
        lines.push_back({begin, end + 1 - begin});
    }
    return lines;
  }

  static std::vector<Span> find(const std::string& text, Kind kind) {
    const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || c == '_'; };
    std::vector<Span> found;
    for (size_t i = 1; i < text.size(); ++i) {
      const char last = text[i - 1], first = text[i];
      const bool is_type = last == '"' && first >= 'A' && first <= 'Z';
      size_t end = i;
      if (kind == Kind::kTensor && is_type) {
        end = std::min(text.find('"', i), text.size());
      } else if (kind == Kind::kValue && last == '"' && first == 'v' && is_digit(text[i + 1])) {
        for (++end; is_digit(text[end]);) ++end;
      } else if (kind == Kind::kNumber && (last == ':' || last == 'x' || last == '[')) {
        while (is_digit(text[end])) ++end;
      } else if (kind == Kind::kWord && is_type) {
        for (++end; is_digit(text[end]);) ++end;
      } else if (kind == Kind::kWord && !is_letter(last)) {
        while (is_letter(text[end])) ++end;
      }
      if (end > i) found.push_back({i, end - i});
    }
    return found;
  }

  void swap_in(Kind kind) {
    const std::vector<Span> found = find(text_, kind);
    if (!found.empty()) put(pick(found), at(pick(found)));
  }

  // An operation reads another of the last few values.
  void rewire() {
    const std::vector<Span> lines = operations(text_);
    if (lines.empty()) return;
    const Span line = pick(lines);
    const std::vector<Span> earlier = find(text_.substr(0, line.begin), Kind::kValue);
    const std::vector<Span> own = find(at(line), Kind::kValue);
    if (earlier.empty() || own.size() < 2) return;
    const Span use = own[1 + below(own.size() - 1)];
    const size_t back = below(std::min<size_t>(earlier.size(), below(2) ? 8 : 100));
    put({line.begin + use.begin, use.size}, at(earlier[earlier.size() - 1 - back]));
  }

  // A size that changes everywhere, with its multiples, leaves the shapes in agreement.
  void change_number(bool everywhere) {
    const std::vector<Span> found = find(text_, Kind::kNumber);
    if (found.empty()) return;
    const auto value = [&](Span span) { return std::stoll(at(span).substr(0, 12)); };
    const Span chosen = pick(found);
    const int64_t old = value(chosen), now = below(2) ? pick(kNumbers) : 1 + below(8);
    if (!everywhere || old == 0) return put(chosen, std::to_string(now));
    const size_t from = std::min(text_.find("\"program\""), text_.find("\"network\""));
    const int64_t most = below(2) ? 8 : 1;
    for (auto span = found.rbegin(); span != found.rend() && span->begin > from; ++span) {
      const int64_t times = value(*span) / old;
      if (value(*span) % old == 0 && times && times <= most)
        put(*span, std::to_string(now * times));
    }
  }

  void change_word() {
    const Texts family = pick(kFamilies);
    std::vector<Span> found = find(text_, Kind::kWord);
    std::erase_if(found,
                  [&](Span span) { return !std::count(family.begin(), family.end(), at(span)); });
    if (!found.empty()) put(pick(found), pick(family));
  }

  // Those that read its output read one of its inputs.
  void remove_operation() {
    const std::vector<Span> lines = operations(text_);
    if (lines.empty()) return;
    const Span chosen = pick(lines);
    const std::string line = at(chosen);
    put(chosen, "");
    Texts names;
    for (const Span span : find(line, Kind::kValue))
      names.push_back(line.substr(span.begin, span.size));
    if (names.size() < 2) return;
    const std::string input = names[1 + below(names.size() - 1)];
    const std::vector<Span> uses = find(text_, Kind::kValue);
    for (auto use = uses.rbegin(); use != uses.rend(); ++use)
      if (at(*use) == names[0]) put(*use, input);
  }

  std::string text_;
  std::mt19937 random_;
};

std::string text_of(const uint8_t* data, size_t size) { return {data, data + size}; }

size_t give(const std::string& text, uint8_t* to, size_t most) {
  return text.copy(reinterpret_cast<char*>(to), most);
}

std::unordered_set<size_t> successes;

// `text`, or more often, if that failed, the last that did not.
std::string parent(const std::string& text, unsigned seed) {
  static std::string last;
  if (successes.contains(std::hash<std::string_view>()(text))) return last = text;
  return last.empty() || seed % 5 == 0 ? text : last;
}

}  // namespace

void note_success(std::string_view input) {
  if (is_manifest(input)) successes.insert(std::hash<std::string_view>()(input));
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const std::string text = text_of(data, size);
  if (!is_manifest(text) || seed % 8 == 0) return LLVMFuzzerMutate(data, size, most);
  return give(Mutator(parent(text, seed), seed).change(), data, most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor,
                                            size_t donor_size, uint8_t* out, size_t most,
                                            unsigned seed) {
  Mutator mutator(parent(text_of(data, size), seed), seed);
  return give(mutator.insert_operation(text_of(donor, donor_size)), out, most);
}

}  // namespace fastnmt::fuzz
