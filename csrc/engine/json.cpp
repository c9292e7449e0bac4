#include "csrc/engine/json.h"

#include <charconv>

#include "csrc/engine/errors.h"

namespace fastnmt {

class JsonParser {
 public:
  explicit JsonParser(std::string_view text) : rest_(text) {}

  Json document() {
    Json result = value(0);
    skip_space();
    if (!rest_.empty()) malformed();
    return result;
  }

 private:
  static constexpr int kDeepest = 32;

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
    if (depth > kDeepest) malformed();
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
          if (!json.keys_.emplace(string(), json.items_.size()).second) malformed();
          expect(':');
        }
        json.items_.push_back(value(depth + 1));
      }
    } else {
      json.type_ = Json::Type::kLiteral;
      json.text_ = take_any("+-.0123456789Eaeflnrstu");
      if (json.text_.empty()) malformed();
    }
    return json;
  }

  // Called after the opening quote.
  std::string string() {
    constexpr std::string_view kEscapes = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
    std::string text;
    for (;;) {
      text += take(rest_.find_first_of("\"\\"));
      if (take(1) == "\"") return text;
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
    return 0x10000 + ((first & 0x3FF) << 10) + (hex() & 0x3FF);
  }

  static void append_utf8(uint32_t code, std::string& text) {
    constexpr uint8_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    text += char(kLeads[following] | code >> 6 * following);
    while (following--) text += char(0x80 | (code >> 6 * following & 0x3F));
  }

  std::string_view rest_;
};

Json Json::parse(std::string_view text) { return JsonParser(text).document(); }

bool Json::boolean() const {
  if (type_ != Type::kLiteral || (text_ != "true" && text_ != "false"))
    fail("expected true or false, not '", text_, "'");
  return text_ == "true";
}

int64_t Json::integer() const {
  int64_t number = 0;
  const char* end = text_.data() + text_.size();
  const auto [stop, error] = std::from_chars(text_.data(), end, number);
  if (type_ != Type::kLiteral || error != std::errc() || stop != end)
    fail("expected an integer, not '", text_, "'");
  return number;
}

const std::string& Json::string() const {
  if (type_ != Type::kString) fail("expected a string, not '", text_, "'");
  return text_;
}

const std::vector<Json>& Json::items() const {
  if (type_ != Type::kArray && type_ != Type::kObject) fail("expected a list, not '", text_, "'");
  return items_;
}

const std::map<std::string, size_t, std::less<>>& Json::keys() const {
  if (type_ != Type::kObject) fail("expected an object, not '", text_, "'");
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
