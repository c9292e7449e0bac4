#include "csrc/engine/program.h"

#include <algorithm>
#include <set>

#include "csrc/engine/arguments.h"
#include "csrc/engine/cost.h"

namespace fastnmt {
namespace {

const Names<Op> kOps = {
    {"embed", Op::kEmbed},
    {"linear", Op::kLinear},
    {"add", Op::kAdd},
    {"multiply", Op::kMultiply},
    {"mix", Op::kMix},
    {"increment", Op::kIncrement},
    {"activate", Op::kActivate},
    {"layer_norm", Op::kLayerNorm},
    {"convolve", Op::kConvolve},
    {"concat", Op::kConcat},
    {"columns", Op::kColumns},
    {"maxout", Op::kMaxout},
    {"broadcast", Op::kBroadcast},
    {"constant", Op::kConstant},
    {"zeros", Op::kZeros},
    {"mean", Op::kMean},
    {"first", Op::kFirst},
    {"last", Op::kLast},
    {"reverse", Op::kReverse},
    {"gru_cell", Op::kGruCell},
    {"lstm_cell", Op::kLstmCell},
    {"gru", Op::kGru},
    {"scan", Op::kScan},
    {"grconv", Op::kGrConv},
    {"additive_scores", Op::kAdditiveScores},
    {"dot_scores", Op::kDotScores},
    {"location_scores", Op::kLocationScores},
    {"softmax", Op::kSoftmax},
    {"local_softmax", Op::kLocalSoftmax},
    {"weighted_sum", Op::kWeightedSum},
    {"self_attention", Op::kSelfAttention},
};

const char* describe(Per per) {
  constexpr const char* kNames[] = {"per token", "per sentence", "per row", "attention", "scores"};
  return kNames[int(per)];
}

enum class List { kEncode, kStep, kBody };

// Names the values and checks each operation against its inputs and weights.
class Reader {
 public:
  Reader(const ModelFile& file, Program& program) : file_(file), program_(program) {}

  int define(const std::string& name, Shape shape) {
    if (!values_.emplace(name, program_.shapes.size()).second)
      fail("'", name, "' is defined twice");
    program_.shapes.push_back(shape);
    return int(program_.shapes.size()) - 1;
  }

  int value(const std::string& name) const { return look_up(values_, name, "value"); }

  // A width of 0 accepts any.
  int value(const std::string& name, Per per, int width = 0) const {
    const Shape shape = program_.shapes[value(name)];
    if (shape.per != per) fail("'", name, "' is ", describe(shape.per), ", not ", describe(per));
    if (width && shape.width != width) fail("'", name, "' is ", shape.width, " wide, not ", width);
    return value(name);
  }

  std::vector<Node> nodes(const Json& list, List which) {
    list_ = which;
    std::vector<Node> result;
    for (const Json& json : list.items()) {
      const std::string& name = json["output"].string();
      try {
        json_ = &json;
        arguments_.emplace(file_, json);
        node_ = {.name = name};
        node_.op = look_up(kOps, json["op"].string(), "operation");
        const Shape shape = infer();
        arguments_->refuse_unread();
        if ((which != List::kEncode) != (shape.per >= Per::kRow))
          fail("a value that is ", describe(shape.per), " belongs in the other list");
        if (shape.width > cpu::kMostInputs &&
            (which != List::kStep || &json != &list.items().back()))
          fail("it is wider than ", cpu::kMostInputs);
        node_.output = define(name, shape);
        result.push_back(node_);
      } catch (const ModelError& error) {
        fail("in ", name, ", ", error.what());
      }
    }
    return result;
  }

 private:
  bool has(const char* group, const char* key) const { return arguments_->has(group, key); }
  const Json& argument(const char* group, const char* key) { return arguments_->get(group, key); }

  Shape input(const char* key, Per per, int width = 0) {
    const int id = value(argument("inputs", key).string(), per, width);
    (node_.first < 0 ? node_.first : node_.second < 0 ? node_.second : node_.third) = id;
    return program_.shapes[id];
  }

  // An input of any kind but attention and scores.
  Shape input(const char* key) {
    const Per per = program_.shapes[value(argument("inputs", key).string())].per;
    return input(key, std::min(per, Per::kRow));
  }

  int number(const char* key, int least, int most = cpu::kMostInputs) {
    const int64_t value = argument("attributes", key).integer();
    if (value < least || value > most) fail("its ", key, " is out of range");
    return int(value);
  }

  // Sizes of 0 accept any. Returns the shape.
  const std::vector<int>& tensor(const char* key, std::string& name, std::vector<int> expected) {
    name = arguments_->tensor(key, expected);
    return file_.shape(name);
  }

  // Checks `weight` and the optional `bias`, and returns the number of outputs.
  int affine(int outputs, int inputs) {
    if (inputs > cpu::kMostInputs) fail("it has more than ", cpu::kMostInputs, " inputs");
    outputs = tensor("weight", node_.weight, {outputs, inputs})[0];
    if (has("weights", "bias")) tensor("bias", node_.bias, {outputs});
    return outputs;
  }

  // Returns the number of units.
  int recurrence(Per per, int count) {
    const int gates = input("gates", per).width;
    if (gates % count) fail("its gates are ", gates, " wide, which is no multiple of ", count);
    affine(gates, gates / count);
    if (count == 3) node_.reset_after = argument("attributes", "reset_after").boolean();
    return gates / count;
  }

  Shape embed() {
    if (list_ == List::kBody) fail("nothing can be embedded in a scan");
    const bool in_step = list_ == List::kStep;
    const char* ids = in_step ? "token" : "source";
    if (argument("inputs", "ids").string() != ids) fail("only '", ids, "' can be embedded here");
    const std::vector<int>& table = tensor("table", node_.weight, {0, 0});
    node_.number = number("width", 1, cpu::kMostInputs / table[1]);
    int size = table[0];
    if (in_step && (node_.number > 1 || has("weights", "spellings")))
      size = tensor("spellings", node_.bias, {0, node_.number})[0];
    int& vocabulary = in_step ? program_.target_vocabulary : program_.source_vocabulary;
    if (vocabulary && (vocabulary != size || (!in_step && program_.source_width != node_.number)))
      fail("two tables differ in their vocabulary");
    vocabulary = size;
    if (!in_step) program_.source_width = node_.number;
    return {in_step ? Per::kRow : Per::kToken, node_.number * table[1]};
  }

  // The body has a reader of its own, so that it sees no value from outside.
  Shape scan() {
    if (list_ != List::kEncode) fail("a scan belongs in the encoder's own list");
    const int width = input("x", Per::kToken).width, size = number("size", 1);
    node_.reverse = argument("attributes", "reverse").boolean();
    const Json& body = (*json_)["body"];
    Reader reader(file_, program_);
    node_.input = reader.define(body["input"].string(), {Per::kRow, width});
    node_.previous = reader.define(body["previous"].string(), {Per::kRow, size});
    node_.body = reader.nodes(body["ops"], List::kBody);
    node_.next = reader.value(body["next"].string(), Per::kRow, size);
    return {Per::kToken, size};
  }

  Shape scores() {
    const int width = input("query", Per::kRow).width;
    input("keys", Per::kToken, node_.op == Op::kLocationScores ? 0 : width);
    if (node_.op == Op::kAdditiveScores) tensor("vector", node_.weight, {width});
    if (node_.op == Op::kLocationScores) limit_source(width - 1);
    return {Per::kScores, 0};
  }

  void limit_source(int tokens) {
    program_.most_source_tokens = std::min(program_.most_source_tokens, tokens);
  }

  Shape infer() {
    switch (node_.op) {
      case Op::kEmbed:
        return embed();
      case Op::kLinear: {
        const Shape x = input("x"), y{x.per, affine(0, x.width)};
        if (has("inputs", "addend")) input("addend", y.per, y.width);
        node_.activation = arguments_->activation();
        return y;
      }
      case Op::kAdd:
      case Op::kMultiply:
      case Op::kMix: {
        const Shape a = input("a");
        input("b", a.per, a.width);
        return node_.op == Op::kMix ? input("share", a.per, a.width) : a;
      }
      case Op::kActivate:
        node_.activation = arguments_->activation();
        [[fallthrough]];
      case Op::kIncrement:
        return input("x");
      case Op::kLayerNorm: {
        const Shape x = input("x");
        tensor("weight", node_.weight, {x.width});
        tensor("bias", node_.bias, {x.width});
        return x;
      }
      case Op::kConvolve: {
        const Shape x = input("x");
        const int outputs = affine(0, 0);
        if (file_.shape(node_.weight)[1] > x.width) fail("its window is wider than its input");
        node_.number = number("step", 1);
        return {x.per, outputs};
      }
      case Op::kConcat: {
        const Shape a = input("a");
        return {a.per, a.width + input("b", a.per).width};
      }
      case Op::kColumns: {
        const Shape x = input("x");
        node_.number = number("start", 0, x.width - 1);
        return {x.per, number("size", 1, x.width - node_.number)};
      }
      case Op::kMaxout: {
        const Shape x = input("x");
        if (x.width % 2) fail("its input has an odd width");
        return {x.per, x.width / 2};
      }
      case Op::kBroadcast: {
        const Shape x = input("x", Per::kSentence);
        return {input("like", Per::kRow).per, x.width};
      }
      case Op::kConstant:
        return {input("like").per, tensor("vector", node_.weight, {0})[0]};
      case Op::kZeros:
        return {Per::kSentence, number("size", 1)};
      case Op::kMean:
      case Op::kFirst:
      case Op::kLast:
        return {Per::kSentence, input("x", Per::kToken).width};
      case Op::kReverse:
        return input("x", list_ == List::kEncode ? Per::kToken : Per::kAttention);
      case Op::kGruCell:
        return input("state", Per::kRow, recurrence(Per::kRow, 3));
      case Op::kLstmCell:
        return input("state", Per::kRow, 2 * recurrence(Per::kRow, 4));
      case Op::kGru:
        node_.reverse = argument("attributes", "reverse").boolean();
        return {Per::kToken, recurrence(Per::kToken, 3)};
      case Op::kScan:
        return scan();
      case Op::kGrConv: {
        const int width = input("x", Per::kToken).width;
        affine(width + 3, 2 * width);
        node_.hard = argument("attributes", "hard").boolean();
        limit_source(kMostGrConvTokens);
        return {Per::kSentence, width};
      }
      case Op::kAdditiveScores:
      case Op::kDotScores:
      case Op::kLocationScores:
        return scores();
      case Op::kSoftmax:
      case Op::kLocalSoftmax:
        input("scores", Per::kScores);
        if (node_.op == Op::kLocalSoftmax) {
          input("centre", Per::kRow, 1);
          node_.number = number("reach", 1);
          node_.predicted = argument("attributes", "predicted").boolean();
        }
        return {Per::kAttention, 0};
      case Op::kWeightedSum:
        input("attention", Per::kAttention);
        return {Per::kRow, input("values", Per::kToken).width};
      case Op::kSelfAttention: {
        const int width = input("query", Per::kToken).width;
        return input("x", Per::kToken, width);
      }
    }
    fail("the operation has no rule for its shape");
  }

  const ModelFile& file_;
  Program& program_;
  Names<int> values_;
  List list_ = List::kEncode;
  const Json* json_ = nullptr;
  Node node_{};
  std::optional<Arguments> arguments_;
};

}  // namespace

Program::Program(const ModelFile& file) {
  if (file.manifest().find("network"))
    fail(
        "it holds a streaming network, not a translator; `load_layers` opens it, or in C, "
        "`fastnmt_network_load`");
  if (file.manifest().find("xlm"))
    fail("it is an XLM model, which runs only in PyTorch; use the fastnmt Python package");
  const Json& json = file.manifest()["program"];
  Reader reader(file, *this);
  encode = reader.nodes(json["encode"], List::kEncode);
  const int encoded_values = int(shapes.size());

  std::set<int> kept;
  for (const Json& state : json["states"].items()) {
    const int initial = reader.value(state["initial"].string(), Per::kSentence);
    const int value = reader.define(state["name"].string(), {Per::kRow, shapes[initial].width});
    states.push_back({value, initial, -1});
    kept.insert(initial);
  }
  step = reader.nodes(json["step"], List::kStep);
  if (step.empty() || step.back().output != reader.value(json["logits"].string()) ||
      step.back().op != Op::kLinear || step.back().second >= 0 ||
      step.back().activation != Activation::kNone)
    fail("its step does not end in a plain linear that gives the logits");
  output_layer = step.back();
  step.pop_back();

  for (size_t i = 0; i < states.size(); ++i) {
    const std::string& next = json["states"].items()[i]["next"].string();
    states[i].next = reader.value(next, Per::kRow, shapes[states[i].value].width);
    if (states[i].next == output_layer.output) fail("its logits cannot be a state");
  }
  for (const Node& node : step) {
    for (const int input : {node.first, node.second, node.third})
      if (input >= 0 && input < encoded_values) kept.insert(input);
  }
  memory.assign(kept.begin(), kept.end());
  if (const Json* name = json.find("attention"))
    attention = reader.value(name->string(), Per::kAttention);

  if (const Json* flag = json.find("reads_eos")) reads_eos = flag->boolean();
  if (target_vocabulary != shapes[output_layer.output].width)
    fail("its output layer and its target embeddings differ in their vocabulary");
  const auto token = [&](const Json& id) {
    if (id.integer() < 0 || id.integer() >= target_vocabulary)
      fail("its special token ", id.integer(), " is outside the vocabulary");
    return int32_t(id.integer());
  };
  const int64_t ratio = file.manifest()["length_ratio"].integer();
  if (ratio < 1 || ratio > 1 << 16) fail("its length_ratio is ", ratio);
  length_ratio = int(ratio);
  eos = token(file.manifest()["eos"]);
  for (const Json& id : file.manifest()["suppressed"].items()) suppressed.push_back(token(id));
  if (std::count(suppressed.begin(), suppressed.end(), eos)) fail("its EOS is suppressed");
  check_cost(file, *this);
}

std::vector<int32_t> read_spellings(const Node& embed, ModelFile& file) {
  if (embed.bias.empty()) return {};
  std::vector<int32_t> ids = file.read_integers(embed.bias);
  const int alphabet = file.shape(embed.weight)[0];
  for (const int32_t id : ids)
    if (id < 0 || id >= alphabet) fail(embed.bias, " holds an id outside its alphabet");
  return ids;
}

}  // namespace fastnmt
