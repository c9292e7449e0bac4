// The names of the CPU's precisions.
#pragma once

#include "csrc/engine/errors.h"
#include "kernels/cpu/runtime/matrix.h"

namespace fastnmt {

inline const char* name_of(cpu::Precision precision) {
  return precision == cpu::Precision::kInt8 ? "int8" : "fp32";
}

inline cpu::Precision parse_precision(const std::string& name) {
  if (name == "fp32") return cpu::Precision::kFp32;
  if (name == "int8") return cpu::Precision::kInt8;
  fail<InputError>("precision is '", name, "'; on the CPU it must be fp32 or int8");
}

}  // namespace fastnmt
