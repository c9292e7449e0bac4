// Reading a model file, one tensor at a time. docs/model-file.md describes the format.
#pragma once

#include <fstream>
#include <span>

#include "csrc/engine/json.h"
#include "kernels/cpu/runtime/matrix.h"

namespace fastnmt {

using cpu::Matrix;
using cpu::Precision;

constexpr int kFormatVersion = 2;
constexpr int kFirstReleasedVersion = 2;

// As zlib's: `crc` is that of the bytes before these, or 0.
uint32_t crc32(uint32_t crc, const uint8_t* data, int64_t size);

// Everything here throws ModelError, with a message that follows the file's name.
class ModelFile {
 public:
  // Checks the format version, the tensors' layout and the checksum.
  explicit ModelFile(const std::string& path);
  // The same for a file's bytes, which must outlive this object.
  explicit ModelFile(std::span<const std::byte> bytes);

  const Json& manifest() const { return manifest_; }
  const std::string& manifest_text() const { return manifest_text_; }
  Precision stored_precision() const;
  int64_t parameters() const;

  bool contains(const std::string& name) const { return tensors_.contains(name); }
  const std::vector<int>& shape(const std::string& name) const { return tensor(name).shape; }

  // These refuse numbers that are not finite.
  Matrix read_matrix(const std::string& name, Precision precision);
  std::vector<float> read_floats(const std::string& name);
  std::vector<int32_t> read_integers(const std::string& name);
  std::string read_bytes(const std::string& name);

 private:
  struct Tensor {
    std::string type;
    std::vector<int> shape;
    int64_t begin, bytes;  // In the file.
  };

  void open(int64_t size);
  const Tensor& tensor(const std::string& name) const;
  void index_tensors(const Json& header, int64_t data_begin);
  void check_layout(int64_t data_begin, int64_t file_size) const;
  void check_scales() const;
  void verify_checksum(int64_t file_size);
  void read(int64_t begin, int64_t bytes, void* to);
  template <class Container>
  Container read_as(const std::string& name, std::string_view type);

  std::ifstream file_;
  std::span<const std::byte> bytes_;  // Read in its place, if it is not open.
  std::string manifest_text_;
  Json manifest_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace fastnmt
