#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::cpu {

Linear::Linear(const Kernels& kernels, const Matrix& weight, std::span<const float> bias)
    : weight_(kernels, weight, bias, {0, weight.rows}) {}

void Linear::run(Context& context, ConstRows x, int rows, ConstRows addend, Activation activation,
                 Rows out) const {
  weight_.apply(context, x, rows, addend, out, activation);
}

}  // namespace fastnmt::cpu
