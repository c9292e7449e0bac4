// The best k of a stored row of logits, for a k at which a heap would cost more than the product.
#pragma once

#include <span>

#include "kernels/cpu/kernels.h"

namespace fastnmt::cpu {

// Best first; the lower id wins a tie, and -inf is never chosen. The logits are whole grains, and
// the search starts below `ceiling`. The result lies in `scratch`, which holds two for each logit.
std::span<Candidate> rank_best(const Kernels& kernels, std::span<const float> logits, int k,
                               float ceiling, Candidate* scratch);

}  // namespace fastnmt::cpu
