// The kernels that only streaming networks need. `Kernels` documents them.
#pragma once

#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {

void normalize(const float* x, const float* weight, const float* bias, float epsilon, int size,
               float* out);
void row_cell(const ProjectArgs*, const CellArgs&, bool backwards);
void curve(Curve, const float* constants, const float* x, int size, float* out);

}  // namespace fastnmt::cpu::FASTNMT_ISA
