#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::cpu {

Linear::Linear(const Kernels& kernels, const Matrix& weight, std::span<const float> bias)
    : weight_(kernels, weight, bias, {0, weight.rows}) {}

void Linear::run(Context& context, ConstRows x, int rows, ConstRows addend, Activation activation,
                 Rows out) const {
  const LinearArgs args{weight_.prepare(context, x, rows),
                        weight_.panels(),
                        weight_.units(),
                        addend,
                        activation,
                        out};
  weight_.split(context, rows, [&](Range columns) { weight_.kernels().linear(args, columns); });
}

}  // namespace fastnmt::cpu
