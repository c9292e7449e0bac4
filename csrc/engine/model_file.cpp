#include "csrc/engine/model_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "csrc/engine/errors.h"

namespace fastnmt {
namespace {

static_assert(std::endian::native == std::endian::little, "model files are read without swapping");

constexpr int64_t kLargestHeader = 16 << 20;
constexpr int64_t kLargestDimension = 1 << 28;
constexpr std::string_view kScaleSuffix = ".scale";

// zlib's CRC-32, 16 bytes at a time: kCrcTables[i][b] is the effect of byte b followed by i more.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 16> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

}  // namespace

uint32_t crc32(uint32_t crc, const uint8_t* data, int64_t size) {
  crc = ~crc;
  for (; size >= 16; size -= 16, data += 16) {
    uint32_t next = 0;
#pragma GCC unroll 16
    for (int i = 15; i >= 0; --i)
      next ^= kCrcTables[15 - i][data[i] ^ (i < 4 ? uint8_t(crc >> 8 * i) : 0)];
    crc = next;
  }
  for (; size; --size) crc = (crc >> 8) ^ kCrcTables[0][uint8_t(crc) ^ *data++];
  return ~crc;
}

ModelFile::ModelFile(const std::string& path) {
  std::error_code error;
  const int64_t size = std::filesystem::file_size(path, error);
  if (error) fail(error.message());
  file_.open(path, std::ios::binary);
  if (!file_) fail(std::strerror(errno));
  open(size);
}

ModelFile::ModelFile(std::span<const std::byte> bytes) : bytes_(bytes) { open(std::ssize(bytes)); }

void ModelFile::open(int64_t size) {
  struct {
    uint64_t header_bytes;
    char first;
  } start{};
  if (size > 8) read(0, 9, &start);
  if (start.first != '{' || start.header_bytes > kLargestHeader)
    fail("it is not a fastnmt model file (`fastnmt convert` reads other toolkits' models)");
  if (const int64_t end = 8 + start.header_bytes; end > size)
    fail("it is truncated: ", size, " bytes, of a header that takes ", end);
  std::string text(start.header_bytes, '\0');
  read(8, text.size(), text.data());
  const Json header = Json::parse(text);
  const Json* metadata = header.find("__metadata__");
  if (!metadata || !metadata->find("fastnmt"))
    fail("it is a safetensors file, but not a fastnmt model");
  manifest_text_ = (*metadata)["fastnmt"].text();
  manifest_ = Json::parse(manifest_text_);
  if (const int64_t version = manifest_["format_version"].integer(); version > kFormatVersion) {
    fail("it has format version ", version, ", and this fastnmt reads up to ", kFormatVersion,
         "; upgrade fastnmt");
  } else if (version < kFirstReleasedVersion) {
    fail("its format version ", version, " is older than any release; convert or train it again");
  }
  index_tensors(header, 8 + text.size());
  check_layout(8 + text.size(), size);
  verify_checksum(size);
  check_scales();
}

void ModelFile::index_tensors(const Json& header, int64_t data_begin) {
  for (const auto& [name, _] : header.keys()) {
    if (name == "__metadata__") continue;
    if (name.empty()) fail("a tensor has no name");  // To an operation, that means no tensor.
    const Json& entry = header[name];
    Tensor tensor{entry["dtype"].string(), {}, 0, 0};
    if (tensor.type != "F32" && tensor.type != "I32" && tensor.type != "I8" && tensor.type != "U8")
      fail("tensor ", name, " has the type ", tensor.type, "; expected F32, I32, I8 or U8");
    tensor.bytes = tensor.type.ends_with("32") ? 4 : 1;
    for (const Json& size : entry["shape"].items()) {
      if (size.integer() < 1 || size.integer() > kLargestDimension || tensor.shape.size() == 2)
        fail("tensor ", name, " has an impossible shape");
      tensor.shape.push_back(int(size.integer()));
      tensor.bytes *= size.integer();
    }
    const std::vector<Json>& offsets = entry["data_offsets"].items();
    const int64_t begin = offsets.size() == 2 ? offsets[0].integer() : -1;
    if (begin < 0 || begin > INT64_MAX / 2 || offsets[1].integer() != begin + tensor.bytes)
      fail("tensor ", name, " has offsets that do not match its shape; the file is damaged");
    tensor.begin = data_begin + begin;
    tensors_.emplace(name, std::move(tensor));
  }
}

// The tensors must fill the file exactly, so that its size bounds theirs together.
void ModelFile::check_layout(int64_t data_begin, int64_t file_size) const {
  std::vector<std::pair<int64_t, const std::string*>> order;
  for (const auto& [name, tensor] : tensors_) order.emplace_back(tensor.begin, &name);
  std::stable_sort(order.begin(), order.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  int64_t end = data_begin;
  for (const auto& [begin, name] : order) {
    if (begin != end)
      fail("tensor ", *name, begin < end ? " overlaps another" : " follows a gap",
           "; the file is damaged");
    end += tensor(*name).bytes;
  }
  if (end > file_size) fail("it is truncated: ", file_size, " bytes of ", end);
  if (end < file_size) fail("it has ", file_size, " bytes, but its tensors end after ", end);
}

void ModelFile::check_scales() const {
  for (const auto& [name, integers] : tensors_) {
    if (integers.type != "I8") continue;
    if (integers.shape.size() != 2) fail("tensor ", name, " is not a matrix");
    const Tensor& scales = tensor(name + std::string(kScaleSuffix));
    if (scales.type != "F32" || scales.shape != std::vector{integers.shape[0]})
      fail("tensor ", name, " needs a scale for each row");
  }
}

void ModelFile::verify_checksum(int64_t file_size) {
  const std::string stored = read_bytes("checksum");
  const int64_t at = tensor("checksum").begin;
  std::vector<uint8_t> chunk(1 << 16);
  uint32_t crc = 0;
  for (auto [begin, end] : {std::pair<int64_t, int64_t>{0, at}, {at + 4, file_size}}) {
    while (begin < end) {
      const int64_t bytes = std::min<int64_t>(chunk.size(), end - begin);
      read(begin, bytes, chunk.data());
      crc = crc32(crc, chunk.data(), bytes);
      begin += bytes;
    }
  }
  if (stored != std::string_view(reinterpret_cast<const char*>(&crc), sizeof crc))
    fail("its checksum is wrong: the file was damaged or altered");
}

Precision ModelFile::stored_precision() const {
  const bool int8 = std::any_of(tensors_.begin(), tensors_.end(),
                                [](const auto& entry) { return entry.second.type == "I8"; });
  return int8 ? Precision::kInt8 : Precision::kFp32;
}

int64_t ModelFile::parameters() const {
  int64_t count = 0;
  for (const auto& [name, tensor] : tensors_) {
    if (tensor.type == "I8") count += tensor.bytes;
    if (tensor.type == "F32" && !name.ends_with(kScaleSuffix)) count += tensor.bytes / 4;
  }
  return count;
}

const ModelFile::Tensor& ModelFile::tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail("tensor ", name, " is missing");
  return found->second;
}

void ModelFile::read(int64_t begin, int64_t bytes, void* to) {
  const bool whole = file_.is_open() ? bool(file_.seekg(begin).read(static_cast<char*>(to), bytes))
                                     : begin + bytes <= std::ssize(bytes_);
  if (!whole) fail("it is truncated before byte ", begin + bytes);
  if (!file_.is_open()) std::memcpy(to, bytes_.data() + begin, bytes);
}

template <class Container>
Container ModelFile::read_as(const std::string& name, std::string_view type) {
  const Tensor& stored = tensor(name);
  if (stored.type != type)
    fail("tensor ", name, " has the type ", stored.type, "; expected ", type);
  Container data(stored.bytes / sizeof(typename Container::value_type), 0);
  read(stored.begin, stored.bytes, data.data());
  return data;
}

std::string ModelFile::read_bytes(const std::string& name) {
  return read_as<std::string>(name, "U8");
}

std::vector<int32_t> ModelFile::read_integers(const std::string& name) {
  return read_as<std::vector<int32_t>>(name, "I32");
}

std::vector<float> ModelFile::read_floats(const std::string& name) {
  auto values = read_as<std::vector<float>>(name, "F32");
  int not_finite = 0;
  for (const float value : values) not_finite |= !std::isfinite(value);
  if (not_finite) fail("tensor ", name, " holds NaN or infinity");
  return values;
}

Matrix ModelFile::read_matrix(const std::string& name, Precision precision) {
  const Tensor& stored = tensor(name);
  if (stored.shape.size() != 2) fail("tensor ", name, " is not a matrix");
  Matrix matrix{stored.shape[0], stored.shape[1], {}, {}, {}};
  if (stored.type == "I8") {
    matrix.integers = read_as<std::vector<int8_t>>(name, "I8");
    matrix.scales = read_floats(name + std::string(kScaleSuffix));
  } else {
    matrix.values = read_floats(name);
  }
  matrix.convert(precision);
  return matrix;
}

}  // namespace fastnmt
