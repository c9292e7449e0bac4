#include "csrc/engine/cpu/operations.h"

#include <cmath>

#include "csrc/engine/errors.h"

namespace fastnmt {
namespace {

using cpu::ConstRows;
using cpu::Rows;

// Each row from the same row of two or three inputs, by f(a, b, c, out).
template <class F>
Operation combine(const Node& node, F f) {
  return [node, f](Frame& frame) {
    const ConstRows a = frame.values[node.first].rows(), b = frame.values[node.second].rows();
    const ConstRows c = node.third < 0 ? a : frame.values[node.third].rows();
    const int rows = frame.rows(node.output);
    const Rows out = frame.create(node.output, rows);
    for (int row = 0; row < rows; ++row) f(a[row], b[row], c[row], out[row]);
  };
}

// Each number from the same number of each input, by f(a, b, c).
template <class F>
Operation elementwise(const Node& node, int width, F f) {
  return combine(node, [width, f](const float* a, const float* b, const float* c, float* out) {
    for (int i = 0, size = width; i < size; ++i) out[i] = f(a[i], b[i], c[i]);
  });
}

// A row for each sentence from its tokens, by f(x, tokens, out).
template <class F>
Operation per_sentence(const Node& node, F f) {
  return [node, f](Frame& frame) {
    const Rows out = frame.create(node.output, frame.rows(node.output));
    for (size_t i = 0; i < frame.sentences.size(); ++i)
      f(frame.values[node.first].rows(), frame.sentences[i], out[i]);
  };
}

// A number for each row and each token of its sentence, by f(frame, row, tokens, out). `out` starts
// as the first input's row.
template <class F>
Operation over_tokens(const Node& node, F f) {
  return [node, f](Frame& frame) {
    const ConstRows x = frame.values[node.first].rows();
    const Rows out = frame.create(node.output, frame.rows(node.output));
    for (size_t i = 0; i < frame.sentences.size(); ++i) {
      const int tokens = frame.memories[i]->tokens;
      for (int row = frame.sentences[i].begin; row < frame.sentences[i].end; ++row) {
        std::copy_n(x[row], tokens, out[row]);
        f(frame, row, tokens, out[row]);
      }
    }
  };
}

Operation local_softmax(const cpu::Kernels& kernels, const Node& node) {
  return over_tokens(node, [&kernels, node](Frame& frame, int row, int tokens, float* x) {
    const float centre = *frame.values[node.second].rows()[row] * (node.predicted ? tokens : 1);
    // fmax turns NaN into the first token.
    const int middle = int(std::fmin(std::fmax(centre + 0.5f, 0.0f), float(tokens - 1)));
    const int begin = std::max(0, middle - node.number);
    const int end = std::min(tokens, middle + node.number + 1);
    std::fill(x, x + begin, 0.0f);
    std::fill(x + end, x + tokens, 0.0f);
    kernels.softmax(x + begin, end - begin);
    for (int i = begin; i < end && node.predicted; ++i) {
      const float distance = (float(i) - centre) / float(node.number);
      x[i] *= std::exp(-2 * distance * distance);
    }
  });
}

Operation reverse_tokens(const Node& node, int width) {
  return [node, width](Frame& frame) {
    const ConstRows x = frame.values[node.first].rows();
    const Rows out = frame.create(node.output, frame.rows(node.output));
    for (const auto [begin, end] : frame.sentences) {
      for (int i = begin; i < end; ++i)
        std::copy_n(x[i == end - 1 ? i : begin + end - 2 - i], width, out[i]);
    }
  };
}

Operation self_attention(const cpu::Kernels& kernels, const Node& node, int width) {
  return [&kernels, node, width](Frame& frame) {
    const Rows out = frame.create(node.output, frame.rows(node.output));
    const ConstRows x = frame.values[node.second].rows();
    const float scale = 1 / std::sqrt(float(width));
    for (const Range sentence : frame.sentences) {
      const int tokens = sentence.size();
      const Rows own = frame.context.floats[3].rows(tokens, width);
      const Rows weights = frame.context.floats[4].rows(tokens, tokens);
      for (int i = 0; i < tokens; ++i) std::copy_n(x[sentence.begin + i], width, own[i]);
      const cpu::Reading reading{{0, tokens}, tokens, own};
      cpu::attention_scores(kernels, frame.context,
                            frame.values[node.first].rows().from(sentence.begin), {&reading, 1},
                            nullptr, width, weights);
      for (int i = 0; i < tokens; ++i) {
        for (int j = 0; j < tokens; ++j) weights[i][j] *= scale;
        kernels.softmax(weights[i], tokens);
      }
      cpu::weighted_sum(kernels, frame.context, weights, {&reading, 1}, width,
                        out.from(sentence.begin));
    }
  };
}

}  // namespace

Operation scores(const cpu::Kernels& kernels, const Node& node, std::vector<float> vector) {
  return [&kernels, node, vector](Frame& frame) {
    cpu::attention_scores(kernels, frame.context, frame.values[node.first].rows(),
                          frame.read(node.second), vector.empty() ? nullptr : vector.data(),
                          frame.shapes[node.first].width,
                          frame.create(node.output, frame.rows(node.output)));
  };
}

Operation scan(const Node& node, std::vector<Operation> body, int width) {
  return [node, body, width](Frame& frame) {
    const Rows out = frame.create(node.output, frame.rows(node.output));
    const std::vector<Range> sentences = frame.sentences;
    const auto step = [&](ConstRows x, const cpu::SharedRows& state, int rows, Rows to) {
      frame.sentences.assign(1, {0, rows});
      frame.values[node.input] = {{x, rows}};
      frame.values[node.previous] = {state};
      for (const Operation& operation : body) operation(frame);
      const ConstRows next = frame.values[node.next].rows();
      for (int row = 0; row < rows; ++row) std::copy_n(next[row], width, to[row]);
    };
    cpu::scan(frame.context, frame.values[node.first].rows(), sentences, node.reverse, width, out,
              step);
    frame.sentences = sentences;
  };
}

Operation bind_weightless(const Program& program, const cpu::Kernels& kernels, const Node& node) {
  const int width = program.shapes[node.output].width;
  switch (node.op) {
    case Op::kAdd:
      return elementwise(node, width, [](float a, float b, float) { return a + b; });
    case Op::kMultiply:
      return elementwise(node, width, [](float a, float b, float) { return a * b; });
    case Op::kMix:
      return elementwise(node, width, [](float a, float b, float c) { return a + c * (b - a); });
    case Op::kConcat:
      return combine(node, [width, left = program.shapes[node.first].width](
                               const float* a, const float* b, const float*, float* out) {
        std::copy_n(b, width - left, std::copy_n(a, left, out));
      });
    case Op::kIncrement:
      return row_by_row(node, [width](const float* x, float* out) {
        std::transform(x, x + width, out, [](float value) { return value + 1; });
      });
    case Op::kActivate:
      return row_by_row(node,
                        [&kernels, width, kind = node.activation](const float* x, float* out) {
                          kernels.activate(kind, x, width, out);
                        });
    case Op::kMaxout:
      return row_by_row(node, [width](const float* x, float* out) {
        for (int i = 0, size = width; i < size; ++i) out[i] = std::max(x[2 * i], x[2 * i + 1]);
      });
    case Op::kColumns:
      return [node](Frame& frame) {
        frame.values[node.output] = frame.values[node.first];
        frame.values[node.output].distinct.data += node.number;
      };
    case Op::kBroadcast:
      return [node, width](Frame& frame) {
        const Rows out = frame.create(node.output, frame.rows(node.output));
        for (const cpu::Reading& reading : frame.read(node.first)) {
          for (int row = reading.rows.begin; row < reading.rows.end; ++row)
            std::copy_n(reading.memory.data, width, out[row]);
        }
      };
    case Op::kZeros:
      return [node](Frame& frame) {
        const int rows = frame.rows(node.output);
        const Rows out = frame.create(node.output, rows);
        std::fill_n(out.data, rows * out.stride, 0.0f);
      };
    case Op::kMean:
      return per_sentence(node, [width](ConstRows x, Range tokens, float* out) {
        std::fill_n(out, width, 0.0f);
        for (int token = tokens.begin; token < tokens.end; ++token)
          std::transform(out, out + width, x[token], out, std::plus());
        const float count = float(tokens.size());
        std::transform(out, out + width, out, [count](float sum) { return sum / count; });
      });
    case Op::kFirst:
    case Op::kLast:
      return per_sentence(node, [width, op = node.op](ConstRows x, Range tokens, float* out) {
        std::copy_n(x[op == Op::kFirst ? tokens.begin : tokens.end - 1], width, out);
      });
    case Op::kReverse:
      if (program.shapes[node.output].per == Per::kToken) return reverse_tokens(node, width);
      return over_tokens(
          node, [](Frame&, int, int tokens, float* x) { std::reverse(x, x + tokens - 1); });
    case Op::kDotScores:
      return scores(kernels, node, {});
    case Op::kLocationScores:
      return over_tokens(node, [](Frame&, int, int, float*) {});
    case Op::kSoftmax:
      return over_tokens(
          node, [&kernels](Frame&, int, int tokens, float* x) { kernels.softmax(x, tokens); });
    case Op::kLocalSoftmax:
      return local_softmax(kernels, node);
    case Op::kWeightedSum:
      return [node, &kernels, width](Frame& frame) {
        cpu::weighted_sum(kernels, frame.context, frame.values[node.first].rows(),
                          frame.read(node.second), width,
                          frame.create(node.output, frame.rows(node.output)));
      };
    case Op::kSelfAttention:
      return self_attention(kernels, node, width);
    default:
      fail("an operation has no CPU kernel");
  }
}

}  // namespace fastnmt
