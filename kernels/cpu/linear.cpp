#include "kernels/cpu/product.h"
#include "kernels/cpu/stream.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

template <class Activate>
void linear_with(const LinearArgs& args, Range columns, Activate activate) {
  for_blocks(args.x, args.weight, columns, kBlockColumns, [&](const Block& block) {
    const int first = block.columns.begin, count = least(block.columns.end, args.width) - first;
    for (int row = block.rows.begin; row < block.rows.end; ++row) {
      const float* sums = block.row(row);
      const float* addend = args.addend.data ? args.addend[row] + first : nullptr;
      float* out = args.out[row] + first;
      for_vectors(0, count, [&](int i, auto lanes) {
        const Vec sum = load(sums + i);
        lanes.put(out + i, activate(addend ? sum + lanes.get(addend + i) : sum));
      });
    }
  });
}

// Calls f(the activation's function).
template <class F>
void with_activation(Activation activation, F f) {
  switch (activation) {
    case Activation::kNone:
      return f([](Vec x) { return x; });
    case Activation::kTanh:
      return f([](Vec x) { return tanh(x); });
    case Activation::kRelu:
      return f([](Vec x) { return relu(x); });
    case Activation::kSigmoid:
      return f([](Vec x) { return sigmoid(x); });
  }
}

}  // namespace

void linear(const LinearArgs& args, Range columns) {
  with_activation(args.activation, [&](auto f) { linear_with(args, columns, f); });
}

void activate(Activation activation, const float* x, int size, float* out) {
  with_activation(activation, [&](auto f) {
    for_vectors(0, size, [&](int i, auto lanes) { lanes.put(out + i, f(lanes.get(x + i))); });
  });
}

void layer_norm(const float* x, const float* weight, const float* bias, int size, float* out) {
  normalize(x, weight, bias, 1e-9f, size, out);
}

void normalize(const float* x, const float* weight, const float* bias, float epsilon, int size,
               float* out) {
  Vec total{}, squares{};
  for_vectors(0, size, [&](int i, auto lanes) { total += lanes.get(x + i); });
  const float mean = sum_of(total) / float(size);
  for_vectors(0, size, [&](int i, auto lanes) {
    const Vec centred = lanes.or_else(lanes.get(x + i) - mean, 0);
    squares = fma(centred, centred, squares);
  });
  const float scale = 1 / __builtin_sqrtf(sum_of(squares) / float(size) + epsilon);
  for_vectors(0, size, [&](int i, auto lanes) {
    const Vec normal = (lanes.get(x + i) - mean) * scale;
    lanes.put(out + i, fma(normal, lanes.get(weight + i), lanes.get(bias + i)));
  });
}

void add_rows(ConstRows x, int rows, int width, float* total) {
  for (int first = 0; first < rows; first += 16) {
    const int end = least(first + 16, rows);
    for_vectors(0, width, [&](int i, auto lanes) {
      Vec sum{};
      for (int row = first; row < end; ++row) sum += lanes.get(x[row] + i);
      lanes.put(total + i, lanes.get(total + i) + sum);
    });
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
