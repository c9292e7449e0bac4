// A network's op list to layers. docs/model-file.md defines the operations.
#include <utility>

#include "csrc/engine/arguments.h"
#include "csrc/engine/cost.h"
#include "csrc/engine/network_layers.h"

namespace fastnmt {
namespace {

using cpu::Activation;
using cpu::Cell;
using cpu::Curve;

// A run takes at least this many rows at once, if it has them.
constexpr int kRowsCounted = 32;

struct CurveOp {
  Curve kind;
  int constants = 0;
};

const Names<CurveOp> kCurves = {
    {"leaky_relu", {Curve::kLeakyRelu}},
    {"clamp", {Curve::kClamp, 2}},
    {"elu", {Curve::kElu, 3}},
    {"softplus", {Curve::kSoftplus, 2}},
    {"gelu", {Curve::kGelu}},
    {"gelu_tanh", {Curve::kGeluTanh}},
    {"silu", {Curve::kSilu}},
    {"mish", {Curve::kMish}},
    {"hard_sigmoid", {Curve::kHardSigmoid}},
    {"hard_swish", {Curve::kHardSwish}},
    {"probabilities", {Curve::kSoftmax}},
    {"log_probabilities", {Curve::kLogSoftmax}},
};

bool is_recurrent(const Json& json) {
  return json["op"].string() == "gru" || json["op"].string() == "lstm";
}

class Reader {
 public:
  Reader(ModelFile& file, const cpu::Kernels& kernels)
      : file_(file), kernels_(kernels), precision_(file.stored_precision()) {}

  std::vector<LayerPointer> read(const Json& network) {
    set_width(network["inputs"].integer());
    std::vector<LayerPointer> layers;
    std::string previous = "input";
    const std::vector<Json>& ops = network["ops"].items();
    for (size_t i = 0; i < ops.size(); ++i) {
      const std::string& name = ops[i]["output"].string();
      const bool gives_gates = i + 1 < ops.size() && is_recurrent(ops[i + 1]);
      try {
        Arguments arguments(file_, ops[i]);
        if (arguments.get("inputs", is_recurrent(ops[i]) ? "gates" : "x").string() != previous)
          fail("its input is not '", previous, "', and a network is a chain");
        if (LayerPointer made = layer(ops[i]["op"].string(), arguments, gives_gates))
          layers.push_back(std::move(made));
        arguments.refuse_unread();
        cost_.add_values(int64_t{width_} * kRowsCounted);
      } catch (const ModelError& error) {
        fail("in ", name, ", ", error.what());
      }
      previous = name;
    }
    if (layers.empty()) fail("its network has no operation");
    return layers;
  }

 private:
  void set_width(int64_t width) {
    if (width < 1 || width > cpu::kMostInputs)
      fail("a width of ", width, " is not between 1 and ", cpu::kMostInputs);
    width_ = int(width);
  }

  // Each use is packed anew, so a small file that repeated a tensor could fill the memory.
  const std::string& claim(const std::string& name) {
    if (!claimed_.insert(name).second) fail("tensor ", name, " is used twice");
    cost_.add_tensor(name, true);
    return name;
  }

  std::vector<float> floats(Arguments& arguments, const char* key, int size) {
    return file_.read_floats(claim(arguments.tensor(key, {size})));
  }

  Affine affine(Arguments& arguments, int outputs, int inputs) {
    const std::string& name = claim(arguments.tensor("weight", {outputs, inputs}));
    set_width(file_.shape(name)[0]);
    Affine result{
        file_.read_matrix(name, inputs > cpu::kMostFp32Inputs ? precision_ : Precision::kFp32)};
    if (arguments.has("weights", "bias")) result.bias = floats(arguments, "bias", width_);
    return result;
  }

  LayerPointer recurrent(Arguments& arguments, bool lstm) {
    if (!gates_) fail("its gates do not come from a linear without an activation");
    Cell cell = Cell::kLstm;
    if (!lstm) cell = cpu::gru_kind(arguments.get("attributes", "reset_after").boolean());
    if (arguments.get("attributes", "reverse").boolean()) fail("a stream cannot run in reverse");
    const int count = cpu::gates_of(cell), units = width_ / count;
    if (width_ % count) fail("its gates are ", width_, " wide, which is no multiple of ", count);
    const Affine state = affine(arguments, width_, units);
    width_ = units;
    return recurrent_layer(kernels_, cell, *std::exchange(gates_, {}), state);
  }

  LayerPointer normalize(Arguments& arguments) {
    const float epsilon = floats(arguments, "constants", 1)[0];
    if (epsilon < 0) fail("its epsilon is negative");
    return row_layer(width_,
                     [kernel = kernels_.normalize, weight = floats(arguments, "weight", width_),
                      bias = floats(arguments, "bias", width_), epsilon,
                      width = width_](const float* x, float* out) {
                       kernel(x, weight.data(), bias.data(), epsilon, width, out);
                     });
  }

  LayerPointer curve(CurveOp op, Arguments& arguments) {
    const int count = op.kind == Curve::kLeakyRelu ? width_ : op.constants;
    std::vector<float> constants;
    if (count) constants = floats(arguments, "constants", count);
    return row_layer(width_, [kernel = kernels_.curve, op, constants, width = width_](
                                 const float* x, float* out) {
      kernel(op.kind, constants.data(), x, width, out);
    });
  }

  // Null for a linear that becomes part of the next layer.
  LayerPointer layer(const std::string& op, Arguments& arguments, bool gives_gates) {
    if (op == "gru" || op == "lstm") return recurrent(arguments, op == "lstm");
    if (op == "normalize") return normalize(arguments);
    if (op == "linear") {
      Affine product = affine(arguments, 0, width_);
      const Activation activation = arguments.activation();
      if (!gives_gates || activation != Activation::kNone)
        return linear_layer(kernels_, product, activation);
      gates_ = std::move(product);
      return nullptr;
    }
    if (op != "activate") return curve(look_up(kCurves, op, "operation"), arguments);
    return row_layer(width_,
                     [kernel = kernels_.activate, kind = arguments.activation(), width = width_](
                         const float* x, float* out) { kernel(kind, x, width, out); });
  }

  ModelFile& file_;
  const cpu::Kernels& kernels_;
  const Precision precision_;
  int width_ = 0;  // Of the latest value.
  std::optional<Affine> gates_;
  std::set<std::string> claimed_;
  Cost cost_{file_};
};

}  // namespace

std::vector<LayerPointer> read_network(ModelFile& file, const cpu::Kernels& kernels) {
  if (file.manifest().find("program"))
    fail("it holds a translator or a language model, not a network from `save_layers`");
  if (file.manifest().find("xlm")) fail("it is an XLM model, not a network from `save_layers`");
  return Reader(file, kernels).read(file.manifest()["network"]);
}

}  // namespace fastnmt
