#include "csrc/engine/cpu/model.h"

#include "csrc/engine/errors.h"
#include "kernels/cpu/runtime/grconv.h"

namespace fastnmt {
namespace {

using cpu::ConstRows;
using cpu::Rows;
using Operation = CpuModel::Operation;

// An operation that computes each row from the same row of its inputs, by f(a, b, out).
template <class F>
Operation row_by_row(const Node& node, F f) {
  return [node, f](Frame& frame) {
    const ConstRows a = frame.values[node.first].rows();
    const ConstRows b = node.second < 0 ? a : frame.values[node.second].rows();
    const int rows = frame.rows(node.output);
    const Rows out = frame.create(node.output, rows);
    for (int row = 0; row < rows; ++row) f(a[row], b[row], out[row]);
  };
}

// An operation that computes a row for each sentence from its tokens, by f(x, tokens, out).
template <class F>
Operation per_sentence(const Node& node, F f) {
  return [node, f](Frame& frame) {
    const Rows out = frame.create(node.output, frame.rows(node.output));
    for (size_t i = 0; i < frame.sentences.size(); ++i)
      f(frame.values[node.first].rows(), frame.sentences[i], out[i]);
  };
}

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

  Operation bind(const Node& node) {
    const int width = program_.shapes[node.output].width;
    switch (node.op) {
      case Op::kEmbed:
        return embed(node);
      case Op::kLinear:
        return linear(node);
      case Op::kAdd:
        return row_by_row(node, [width](const float* a, const float* b, float* out) {
          std::transform(a, a + width, b, out, std::plus());
        });
      case Op::kConcat:
        return row_by_row(node, [width, left = program_.shapes[node.first].width](
                                    const float* a, const float* b, float* out) {
          std::copy_n(b, width - left, std::copy_n(a, left, out));
        });
      case Op::kColumns:
        return [node](Frame& frame) {
          frame.values[node.output] = frame.values[node.first];
          frame.values[node.output].distinct.data += node.start;
        };
      case Op::kMaxout:
        return row_by_row(node, [width](const float* x, const float*, float* out) {
          for (int i = 0, size = width; i < size; ++i) out[i] = std::max(x[2 * i], x[2 * i + 1]);
        });
      case Op::kBroadcast:
        return [node, width](Frame& frame) {
          const Rows out = frame.create(node.output, frame.rows(node.output));
          for (const cpu::Reading& reading : frame.read(node.first)) {
            for (int row = reading.rows.begin; row < reading.rows.end; ++row)
              std::copy_n(reading.memory.data, width, out[row]);
          }
        };
      case Op::kMean:
        return per_sentence(node, [width](ConstRows x, Range tokens, float* out) {
          std::fill_n(out, width, 0.0f);
          for (int token = tokens.begin; token < tokens.end; ++token)
            std::transform(out, out + width, x[token], out, std::plus());
          const float count = float(tokens.end - tokens.begin);
          std::transform(out, out + width, out, [count](float sum) { return sum / count; });
        });
      case Op::kLast:
        return per_sentence(node, [width](ConstRows x, Range tokens, float* out) {
          std::copy_n(x[tokens.end - 1], width, out);
        });
      case Op::kGruCell:
        return [node, gru = pack<cpu::Gru>(node, node.reset_after)](Frame& frame) {
          const int rows = frame.rows(node.output);
          gru->step(frame.context, frame.values[node.first].rows(), frame.values[node.second], rows,
                    frame.create(node.output, rows));
        };
      case Op::kGru:
        return [node, gru = pack<cpu::Gru>(node, node.reset_after)](Frame& frame) {
          gru->run(frame.context, frame.values[node.first].rows(), frame.sentences, node.reverse,
                   frame.create(node.output, frame.rows(node.output)));
        };
      case Op::kGrConv:
        return [node, grconv = pack<cpu::GrConv>(node, node.hard)](Frame& frame) {
          grconv->run(frame.context, frame.values[node.first].rows(), frame.sentences,
                      frame.create(node.output, frame.rows(node.output)));
        };
      case Op::kAdditiveAttention:
        return [node, &kernels = kernels_, vector = file_.read_floats(node.weight)](Frame& frame) {
          cpu::additive_attention(kernels, frame.context, frame.values[node.first].rows(),
                                  frame.read(node.second), vector,
                                  frame.create(node.output, frame.rows(node.output)));
        };
      case Op::kWeightedSum:
        return [node, &kernels = kernels_, width](Frame& frame) {
          cpu::weighted_sum(kernels, frame.context, frame.values[node.first].rows(),
                            frame.read(node.second), width,
                            frame.create(node.output, frame.rows(node.output)));
        };
    }
    fail("an operation has no CPU kernel");
  }

 private:
  Operation embed(const Node& node) {
    std::shared_ptr<const Matrix>& table = tables_[node.weight];
    if (!table) table = std::make_shared<Matrix>(file_.read_matrix(node.weight, precision_));
    return [output = node.output, table](Frame& frame) {
      const Tokens& ids = frame.ids.numbers;
      const Rows out = frame.create(output, int(ids.size()), frame.ids.of.data());
      for (size_t i = 0; i < ids.size(); ++i) {
        if (ids[i] == kNoToken) {
          std::fill_n(out[i], table->columns, 0.0f);
        } else {
          table->read_row(ids[i], out[i]);
        }
      }
    };
  }

  Operation linear(const Node& node) {
    return [node, layer = pack<cpu::Linear>(node)](Frame& frame) {
      const Value& x = frame.values[node.first];
      if (node.second < 0) {
        return layer->run(frame.context, x.distinct, x.count, {}, node.activation,
                          frame.create(node.output, x.count, x.of));
      }
      const int rows = frame.rows(node.output);
      layer->run(frame.context, x.rows(), rows, frame.values[node.second].rows(), node.activation,
                 frame.create(node.output, rows));
    };
  }

  const Program& program_;
  ModelFile& file_;
  const Precision precision_;
  const cpu::Kernels& kernels_;
  std::map<std::string, std::shared_ptr<const Matrix>> tables_;
};

}  // namespace

CpuModel::CpuModel(const Program& program, ModelFile& file, Precision precision,
                   const cpu::Kernels& kernels)
    : program_(program), kernels_(kernels) {
  Binder binder(program, file, precision, kernels);
  // The largest matrix goes first, while little else is in memory beside its two copies.
  selector_ = binder.pack<cpu::Selector>(program.output_layer, program.suppressed);
  for (const Node& node : program.encode) encode_.push_back(binder.bind(node));
  for (const Node& node : program.step) step_.push_back(binder.bind(node));
}

}  // namespace fastnmt
