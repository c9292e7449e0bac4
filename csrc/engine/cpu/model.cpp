#include "csrc/engine/cpu/model.h"

#include "csrc/engine/cpu/operations.h"
#include "csrc/engine/errors.h"
#include "kernels/cpu/runtime/grconv.h"

namespace fastnmt {
namespace {

using cpu::ConstRows;
using cpu::Rows;

class Binder {
 public:
  Binder(const Program& program, ModelFile& file, Precision precision, const cpu::Kernels& kernels)
      : program_(program), file_(file), precision_(precision), kernels_(kernels) {}

  // Only one tensor at a time is in memory in its stored form.
  template <class Layer, class... Options>
  std::shared_ptr<const Layer> pack(const Node& node, const Options&... options) {
    const std::vector<float> bias =
        node.bias.empty() ? std::vector<float>() : file_.read_floats(node.bias);
    return std::make_shared<Layer>(kernels_, file_.read_matrix(node.weight, precision_), bias,
                                   options...);
  }

  std::vector<Operation> bind(const std::vector<Node>& nodes) {
    std::vector<Operation> operations;
    for (const Node& node : nodes) operations.push_back(bind(node));
    return operations;
  }

 private:
  Operation bind(const Node& node) {
    const int width = program_.shapes[node.output].width;
    const auto floats = [&](const std::string& name) { return file_.read_floats(name); };
    switch (node.op) {
      case Op::kEmbed:
        return embed(node);
      case Op::kLinear:
        return linear(node);
      case Op::kConvolve:
        return convolve(node);
      case Op::kConstant:
        return row_by_row(node, [vector = floats(node.weight)](const float*, float* out) {
          std::copy(vector.begin(), vector.end(), out);
        });
      case Op::kLayerNorm:
        return row_by_row(node, [&kernels = kernels_, width, weight = floats(node.weight),
                                 bias = floats(node.bias)](const float* x, float* out) {
          kernels.layer_norm(x, weight.data(), bias.data(), width, out);
        });
      case Op::kGruCell:
      case Op::kLstmCell:
        return [node, cell = pack_cell(node)](Frame& frame) {
          const int rows = frame.rows(node.output);
          cell->step(frame.context, frame.values[node.first].rows(), frame.values[node.second],
                     rows, frame.create(node.output, rows));
        };
      case Op::kGru:
        return [node, cell = pack_cell(node)](Frame& frame) {
          cell->run(frame.context, frame.values[node.first].rows(), frame.sentences, node.reverse,
                    frame.create(node.output, frame.rows(node.output)));
        };
      case Op::kScan:
        return scan(node, bind(node.body), width);
      case Op::kGrConv:
        return [node, grconv = pack<cpu::GrConv>(node, node.hard)](Frame& frame) {
          grconv->run(frame.context, frame.values[node.first].rows(), frame.sentences,
                      frame.create(node.output, frame.rows(node.output)));
        };
      case Op::kAdditiveScores:
        return scores(kernels_, node, floats(node.weight));
      default:
        return bind_weightless(program_, kernels_, node);
    }
  }

  std::shared_ptr<const cpu::CellLayer> pack_cell(const Node& node) {
    const bool lstm = node.op == Op::kLstmCell;
    return pack<cpu::CellLayer>(node, lstm ? cpu::Cell::kLstm : cpu::gru_kind(node.reset_after));
  }

  Operation embed(const Node& node) {
    std::shared_ptr<const Matrix>& table = tables_[node.weight];
    if (!table) table = std::make_shared<Matrix>(file_.read_matrix(node.weight, precision_));
    const Tokens spellings = read_spellings(node, file_);
    return [output = node.output, width = node.number, table, spellings](Frame& frame) {
      const Distinct& ids = frame.ids;
      if (width > 1 && spellings.empty()) {  // The source holds the characters itself.
        const Rows out = frame.create(output, frame.rows(output));
        for (size_t i = 0; i < ids.of.size(); ++i)
          table->read_row(ids.numbers[ids.of[i]], out[i / width] + i % width * table->columns);
        return;
      }
      const Rows out = frame.create(output, int(ids.numbers.size()), ids.of.data());
      for (size_t row = 0; row < ids.numbers.size(); ++row) {
        const int64_t id = ids.numbers[row];
        if (id == kNoToken) std::fill_n(out[row], width * table->columns, 0.0f);
        for (int i = 0; i < width && id != kNoToken; ++i) {
          table->read_row(spellings.empty() ? int(id) : spellings[id * width + i],
                          out[row] + i * table->columns);
        }
      }
    };
  }

  Operation convolve(const Node& node) {
    const int window = file_.shape(node.weight)[1], inputs = program_.shapes[node.first].width;
    const int width = program_.shapes[node.output].width;
    return [=, layer = pack<cpu::Linear>(node)](Frame& frame) {
      const Value& x = frame.values[node.first];
      const Rows out = frame.create(node.output, x.count, x.of);
      const Rows sums = frame.context.floats[3].rows(x.count, width);
      for (int start = 0; start + window <= inputs; start += node.number) {
        layer->run(frame.context, x.distinct.from(0, start), x.count, {}, Activation::kNone,
                   start ? sums : out);
        for (int row = 0; row < x.count && start; ++row) {
          std::transform(out[row], out[row] + width, sums[row], out[row],
                         [](float a, float b) { return std::max(a, b); });
        }
      }
    };
  }

  Operation linear(const Node& node) {
    const int width = program_.shapes[node.output].width;
    return [node, width, &kernels = kernels_, layer = pack<cpu::Linear>(node)](Frame& frame) {
      const Value& x = frame.values[node.first];
      if (node.second < 0) {
        return layer->run(frame.context, x.distinct, x.count, {}, node.activation,
                          frame.create(node.output, x.count, x.of));
      }
      const int rows = frame.rows(node.output);
      const ConstRows addend = frame.values[node.second].rows();
      const Rows out = frame.create(node.output, rows);
      if (x.count == rows)
        return layer->run(frame.context, x.rows(), rows, addend, node.activation, out);
      // Equal rows share their product, and the epilogue's arithmetic follows it here.
      const Rows sums = frame.context.floats[3].rows(x.count, width);
      layer->run(frame.context, x.distinct, x.count, {}, Activation::kNone, sums);
      for (int row = 0; row < rows; ++row) {
        const float* sum = sums[x.of[row]];
        std::transform(sum, sum + width, addend[row], out[row], std::plus());
        kernels.activate(node.activation, out[row], width, out[row]);
      }
    };
  }

  const Program& program_;
  ModelFile& file_;
  const Precision precision_;
  const cpu::Kernels& kernels_;
  std::map<std::string, std::shared_ptr<const Matrix>> tables_;
};

// Every step reads the weights and all that the batch keeps of its sources. More sentences share
// the first, until the second is the larger and only pushes both out of the cache.
int tokens_to_hold(const Program& program, const ModelFile& file) {
  int64_t token_bytes = 1;
  for (const int value : program.memory) {
    const Shape shape = program.shapes[value];
    if (shape.per == Per::kToken) token_bytes += shape.width * int64_t{sizeof(float)};
  }
  return int(std::clamp<int64_t>(file.parameters() / token_bytes, 1024, 4096));
}

}  // namespace

CpuModel::CpuModel(const Program& program, ModelFile& file, Precision precision,
                   const cpu::Kernels& kernels)
    : program_(program), kernels_(kernels), batch_tokens_(tokens_to_hold(program, file)) {
  Binder binder(program, file, precision, kernels);
  // The largest matrix goes first, while little else is in memory beside its two copies.
  selector_ = binder.pack<cpu::Selector>(program.output_layer, program.suppressed);
  encode_ = binder.bind(program.encode);
  step_ = binder.bind(program.step);
}

}  // namespace fastnmt
