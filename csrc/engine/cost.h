// What an op list would cost to run. A few bytes can name a huge value, or one tensor a thousand
// times, so each cost is held to a multiple of the file's own size.
#pragma once

#include "csrc/engine/model_file.h"

namespace fastnmt {

struct Program;

// It throws ModelError once a limit is passed.
class Cost {
 public:
  explicit Cost(const ModelFile& file) : file_(file), parameters_(file.parameters()) {}

  // One use of a tensor. A `packed` matrix is padded to whole panels.
  void add_tensor(const std::string& name, bool packed);
  void add_values(int64_t numbers);

 private:
  const ModelFile& file_;
  const int64_t parameters_;
  int64_t weights_ = 0, values_ = 0;  // Numbers, so far.
};

// For the longest sentence and the widest beam.
void check_cost(const ModelFile& file, const Program& program);

}  // namespace fastnmt
