// The JSON in a model file's header. It is read here so that the engine builds with nothing but a
// compiler. Malformed text, a missing key and a wrong type all throw ModelError.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace fastnmt {

class Json {
 public:
  static Json parse(std::string_view text);

  bool boolean() const;
  int64_t integer() const;
  // A name, as every key is too: at most 256 bytes, and no control character.
  const std::string& string() const;
  const std::string& text() const;  // Any string.
  const std::vector<Json>& items() const;
  const std::map<std::string, size_t, std::less<>>& keys() const;

  const Json* find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;

 private:
  friend class JsonParser;
  enum class Type { kLiteral, kString, kArray, kObject };

  Type type_ = Type::kObject;
  std::string text_;  // A string's value, or the spelling of a number, true, false or null.
  std::vector<Json> items_;
  std::map<std::string, size_t, std::less<>> keys_;
};

}  // namespace fastnmt
