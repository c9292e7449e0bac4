#include "csrc/engine/json.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "csrc/engine/errors.h"

namespace fastnmt {
namespace {

constexpr size_t kLongestName = 256;

bool is_utf8(std::string_view text) {
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < text.size();) {
    const uint8_t lead = text[i++];
    const int bytes = std::countl_one(lead);
    if (bytes == 0) continue;
    if (bytes == 1 || bytes > 4) return false;
    uint32_t code = lead & 0x7F >> bytes;
    for (int left = bytes - 1; left; --left) {
      if (i == text.size() || (text[i] & 0xC0) != 0x80) return false;
      code = code << 6 | (text[i++] & 0x3F);
    }
    if (code < kLeast[bytes] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return false;
  }
  return true;
}

// Messages quote names, so these must be short and unable to steer a terminal.
bool is_name(std::string_view text) {
  return text.size() <= kLongestName && is_utf8(text) &&
         std::none_of(text.begin(), text.end(), [](uint8_t c) { return c < ' ' || c == 0x7F; });
}

const std::string& checked_name(const std::string& text) {
  if (!is_name(text))
    fail("a name has over ", kLongestName, " bytes, or holds what cannot be printed");
  return text;
}

std::string_view shown(std::string_view text) { return is_name(text) ? text : "..."; }

}  // namespace

// It is strict, because Python's parser reads the same text afterwards.
class JsonParser {
 public:
  explicit JsonParser(std::string_view text) : rest_(text) {}

  Json document() {
    if (!is_utf8(rest_)) fail("its header is not valid UTF-8");
    Json result = value(0);
    skip_space();
    if (!rest_.empty()) malformed();
    return result;
  }

 private:
  static constexpr int kDeepest = 32;
  // Two bytes of text can take a hundred in memory. An operation is about 12 values.
  static constexpr int kMostValues = 1 << 17;
  static constexpr size_t kMostDigits = 64;

  [[noreturn]] static void malformed() { fail("its header is not valid JSON"); }

  std::string_view take(size_t count) {
    if (count > rest_.size()) malformed();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view take_any(std::string_view characters) {
    return take(std::min(rest_.find_first_not_of(characters), rest_.size()));
  }

  void skip_space() { take_any(" \t\r\n"); }

  bool accept(char character) {
    skip_space();
    return rest_.starts_with(character) && !take(1).empty();
  }

  void expect(char character) {
    if (!accept(character)) malformed();
  }

  Json value(int depth) {
    if (depth > kDeepest) fail("its header is nested more than ", kDeepest, " deep");
    if (++values_ > kMostValues) fail("its header holds more than ", kMostValues, " JSON values");
    Json json;
    if (accept('"')) {
      json.type_ = Json::Type::kString;
      json.text_ = string();
    } else if (const bool object = accept('{'); object || accept('[')) {
      json.type_ = object ? Json::Type::kObject : Json::Type::kArray;
      while (!accept(object ? '}' : ']')) {
        if (!json.items_.empty()) expect(',');
        if (object) {
          expect('"');
          if (!json.keys_.emplace(checked_name(string()), json.items_.size()).second) malformed();
          expect(':');
        }
        json.items_.push_back(value(depth + 1));
      }
    } else {
      json.type_ = Json::Type::kLiteral;
      json.text_ = literal();
    }
    return json;
  }

  std::string_view literal() {
    for (const std::string_view word : {"true", "false", "null"})
      if (rest_.starts_with(word)) return take(word.size());
    const char* begin = rest_.data();
    const auto one_of = [&](std::string_view characters) {
      return !rest_.empty() && characters.find(rest_[0]) != characters.npos && !take(1).empty();
    };
    const auto digits = [&] {
      const size_t count = take_any("0123456789").size();
      if (count == 0 || count > kMostDigits) malformed();
    };
    one_of("-");
    if (!one_of("0")) digits();
    if (one_of(".")) digits();
    if (one_of("eE")) one_of("+-"), digits();
    return {begin, size_t(rest_.data() - begin)};
  }

  // Called after the opening quote.
  std::string string() {
    constexpr std::string_view kEscapes = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
    std::string text;
    for (;;) {
      const auto is_special = [](uint8_t c) { return c == '"' || c == '\\' || c < ' '; };
      text += take(std::find_if(rest_.begin(), rest_.end(), is_special) - rest_.begin());
      const char special = take(1)[0];
      if (special == '"') return text;
      if (special != '\\') malformed();
      const char escape = take(1)[0];
      if (escape == 'u') {
        append_utf8(code_point(), text);
      } else if (const size_t at = kEscapes.find(escape); at != kEscapes.npos) {
        text += kMeanings[at];
      } else {
        malformed();
      }
    }
  }

  uint32_t hex() {
    const std::string_view digits = take(4);
    uint32_t code = 0;
    if (std::from_chars(digits.data(), digits.data() + 4, code, 16).ptr != digits.data() + 4)
      malformed();
    return code;
  }

  uint32_t code_point() {
    const uint32_t first = hex();
    if ((first & 0xFC00) != 0xD800) return first;
    if (take(2) != "\\u") malformed();
    const uint32_t second = hex();
    if ((second & 0xFC00) != 0xDC00) malformed();
    return 0x10000 + ((first & 0x3FF) << 10) + (second & 0x3FF);
  }

  static void append_utf8(uint32_t code, std::string& text) {
    constexpr uint8_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    text += char(kLeads[following] | code >> 6 * following);
    while (following--) text += char(0x80 | (code >> 6 * following & 0x3F));
  }

  std::string_view rest_;
  int values_ = 0;
};

Json Json::parse(std::string_view text) { return JsonParser(text).document(); }

bool Json::boolean() const {
  if (type_ != Type::kLiteral || (text_ != "true" && text_ != "false"))
    fail("expected true or false, not '", shown(text_), "'");
  return text_ == "true";
}

int64_t Json::integer() const {
  int64_t number = 0;
  const char* end = text_.data() + text_.size();
  const auto [stop, error] = std::from_chars(text_.data(), end, number);
  if (type_ != Type::kLiteral || error != std::errc() || stop != end)
    fail("expected an integer, not '", shown(text_), "'");
  return number;
}

const std::string& Json::string() const { return checked_name(text()); }

const std::string& Json::text() const {
  if (type_ != Type::kString) fail("expected a string, not '", shown(text_), "'");
  return text_;
}

const std::vector<Json>& Json::items() const {
  if (type_ != Type::kArray) fail("expected a list, not '", shown(text_), "'");
  return items_;
}

const std::map<std::string, size_t, std::less<>>& Json::keys() const {
  if (type_ != Type::kObject) fail("expected an object, not '", shown(text_), "'");
  return keys_;
}

const Json* Json::find(std::string_view key) const {
  const auto found = keys().find(key);
  return found == keys_.end() ? nullptr : &items_[found->second];
}

const Json& Json::operator[](std::string_view key) const {
  const Json* found = find(key);
  if (!found) fail("'", key, "' is missing");
  return *found;
}

}  // namespace fastnmt
