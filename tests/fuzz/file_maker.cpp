#include "tests/fuzz/file_maker.h"

#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <set>

#include "csrc/engine/errors.h"
#include "csrc/engine/model_file.h"

namespace fastnmt::fuzz {
namespace {

constexpr int64_t kMostBytes = 1 << 19;

// Ordinary numbers, or those that strain the arithmetic.
float number(unsigned fill, std::minstd_rand& random) {
  const float ordinary = float(random() % 2001) / 1000 - 1;
  const float kinds[] = {ordinary, 0,  ordinary * 1e4f,   ordinary * FLT_MAX,
                         FLT_MAX,  -1, ordinary * 1e-40f, NAN};
  return kinds[fill % std::size(kinds)];
}

class Writer {
 public:
  // Returns false if there is no room.
  bool add(const std::string& name, const std::string& type, std::vector<int> shape, int fill) {
    const int size = type.ends_with("32") ? 4 : 1;
    const int64_t count = int64_t{shape.front()} * (shape.size() == 2 ? shape.back() : 1);
    if (std::ssize(data_) + count * size > kMostBytes) return false;
    header_ +=
        ",\"" + name + "\":{\"dtype\":\"" + type + "\",\"shape\":[" + std::to_string(shape[0]) +
        (shape.size() == 2 ? "," + std::to_string(shape[1]) : "") + "],\"data_offsets\":[" +
        std::to_string(data_.size()) + "," + std::to_string(data_.size() + count * size) + "]}";
    for (int64_t i = 0; i < count; ++i) {
      const float real = number(type == "I8" ? 0 : fill, random_);
      const int32_t integer = type == "I32" ? int(random_() % 3) + fill / 2 - (fill == 1)
                              : fill == 5   ? -128
                                            : int8_t(random_());
      data_.append(type == "F32" ? reinterpret_cast<const char*>(&real)
                                 : reinterpret_cast<const char*>(&integer),
                   size);
    }
    return type != "I8" || add(name + ".scale", "F32", {shape[0]}, fill);
  }

  std::string finish(std::string_view manifest) {
    std::string file = std::string(8, '\0') + "{\"__metadata__\":{\"fastnmt\":\"";
    for (const char c : manifest) {
      if (c == '"' || c == '\\') file += '\\';
      file += c == '\n' ? ' ' : c;
    }
    return file + "\"}" + header_ + "}" + data_;
  }

 private:
  std::string header_, data_;
  std::minstd_rand random_;
};

std::string write(std::string_view manifest) {
  Writer writer;
  writer.add("checksum", "U8", {4}, 0);
  std::set<std::string> seen;
  for (size_t end = 0, begin; (begin = manifest.find('"', end)) != manifest.npos; ++end) {
    if ((end = manifest.find('"', ++begin)) == manifest.npos) break;
    const std::string name(manifest.substr(begin, end - begin));
    if (name.find(':') == name.npos || !seen.insert(name).second) continue;
    char type[4];
    int rows, columns, fill;
    std::vector<int> shape;
    if (std::sscanf(name.c_str(), "%3[FIU328]:%7dx%7d:%3d", type, &rows, &columns, &fill) == 4) {
      shape = {rows, columns};
    } else if (std::sscanf(name.c_str(), "%3[FIU328]:%7d:%3d", type, &rows, &fill) == 3) {
      shape = {rows};
    }
    if (!shape.empty() && !writer.add(name, type, shape, fill)) return {};
  }
  return writer.finish(manifest);
}

// Up to the brace that closes the first, or 0.
uint64_t header_length(std::string_view text) {
  bool quoted = false;
  for (int64_t i = 0, depth = 0; i < std::ssize(text); ++i) {
    if (quoted && text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted && (depth += (text[i] == '{') - (text[i] == '}')) == 0) {
      return i + 1;
    }
  }
  return 0;
}

void mend(std::string& file) try {
  if (file.size() < 8) return;
  const uint64_t length = header_length(std::string_view(file).substr(8));
  if (length == 0) return;
  std::memcpy(file.data(), &length, sizeof length);
  const Json header = Json::parse(std::string_view(file).substr(8, length));
  const std::vector<Json>& offsets = header["checksum"]["data_offsets"].items();
  const uint64_t offset = offsets.empty() ? 0 : offsets[0].integer(), at = 8 + length + offset;
  if (offset > file.size() || at + 4 > file.size()) return;
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
  const uint32_t crc = crc32(crc32(0, bytes, at), bytes + at + 4, file.size() - at - 4);
  std::memcpy(&file[at], &crc, sizeof crc);
} catch (const ModelError&) {
  // The loader meets the same damage.
}

}  // namespace

std::string make_file(std::string_view input) {
  std::string file = is_manifest(input) ? write(input) : std::string(input);
  mend(file);
  return file;
}

}  // namespace fastnmt::fuzz
