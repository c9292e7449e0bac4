// Reading one operation of an op list. Everything here throws ModelError.
#pragma once

#include <algorithm>
#include <set>

#include "csrc/engine/errors.h"
#include "csrc/engine/model_file.h"
#include "kernels/cpu/kernels.h"

namespace fastnmt {

template <class T>
using Names = std::map<std::string, T, std::less<>>;

template <class T>
T look_up(const Names<T>& names, const std::string& name, const char* kind) {
  const auto found = names.find(name);
  if (found == names.end()) fail("the ", kind, " '", name, "' is not known");
  return found->second;
}

// Its groups are "inputs", "weights" and "attributes".
class Arguments {
 public:
  Arguments(const ModelFile& file, const Json& operation) : file_(file), json_(operation) {}

  bool has(const char* group, const char* key) const {
    return json_.find(group) && json_[group].find(key);
  }

  const Json& get(const char* group, const char* key) {
    read_.emplace(group, key);
    return json_[group][key];
  }

  // Ignoring an argument from a later release would give a wrong answer.
  void refuse_unread() const {
    for (const char* group : {"inputs", "weights", "attributes"}) {
      if (!json_.find(group)) continue;
      for (const auto& [key, _] : json_[group].keys())
        if (!read_.contains({group, key})) fail("the argument '", key, "' is not known");
    }
  }

  cpu::Activation activation() {
    using cpu::Activation;
    return look_up<Activation>({{"none", Activation::kNone},
                                {"tanh", Activation::kTanh},
                                {"relu", Activation::kRelu},
                                {"sigmoid", Activation::kSigmoid}},
                               get("attributes", "activation").string(), "activation");
  }

  // The tensor's name. Sizes of 0 accept any.
  const std::string& tensor(const char* key, const std::vector<int>& expected) {
    const std::string& name = get("weights", key).string();
    const std::vector<int>& shape = file_.shape(name);
    const auto fits = [](int size, int wanted) { return wanted == 0 || size == wanted; };
    if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits))
      fail("the shape of ", name, " does not fit its input");
    return name;
  }

 private:
  const ModelFile& file_;
  const Json& json_;
  std::set<std::pair<std::string_view, std::string_view>> read_;
};

}  // namespace fastnmt
