// Choosing the instruction set at run time.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/cpu/kernels.h"

namespace fastnmt::cpu {

// The sets that this machine can run, fastest first.
std::vector<const Kernels*> runnable_kernels();

// The named set. For an empty name, the one in the variable FASTNMT_ISA, or else the fastest.
// Throws std::invalid_argument for a set that cannot run here.
const Kernels& choose_kernels(std::string_view name = {});

}  // namespace fastnmt::cpu
