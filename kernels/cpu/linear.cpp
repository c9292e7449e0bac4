#include "kernels/cpu/product.h"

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

}  // namespace

void linear(const LinearArgs& args, Range columns) {
  switch (args.activation) {
    case Activation::kNone:
      return linear_with(args, columns, [](Vec x) { return x; });
    case Activation::kTanh:
      return linear_with(args, columns, [](Vec x) { return tanh(x); });
    case Activation::kRelu:
      return linear_with(args, columns, [](Vec x) { return relu(x); });
    case Activation::kSigmoid:
      return linear_with(args, columns, [](Vec x) { return sigmoid(x); });
  }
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
