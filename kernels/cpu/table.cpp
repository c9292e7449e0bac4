#include "kernels/cpu/stream.h"

#define FASTNMT_QUOTE(name) #name
#define FASTNMT_NAME(name) FASTNMT_QUOTE(name)

namespace fastnmt::cpu::FASTNMT_ISA {

extern const Kernels kKernels = {
    .name = FASTNMT_NAME(FASTNMT_ISA),
    .panel_columns = kPanelColumns,
    .input_zero = kInputZero,
    .sums_pairs_in_16_bits = kSumsPairsIn16Bits,
    .has_bf16 = has_bf16,
    .quantize = quantize,
    .pair = pair,
    .linear = linear,
    .pack = pack,
    .transpose = transpose,
    .add_rows = add_rows,
    .project = project,
    .cell = cell,
    .row_cell = row_cell,
    .small_layer = small_layer,
    .cell_backward = cell_backward,
    .grconv = grconv,
    .grconv_backward = grconv_backward,
    .softmax = softmax,
    .activate = activate,
    .layer_norm = layer_norm,
    .normalize = normalize,
    .curve = curve,
    .additive_scores = additive_scores,
    .dot_scores = dot_scores,
    .additive_backward = additive_backward,
    .cross_entropy = cross_entropy,
    .dropout = dropout,
    .weighted_sum = weighted_sum,
    .attend = attend,
    .select = select,
    .offer = offer,
    .count_above = count_above,
    .gather_above = gather_above,
    .mix = mix,
    .weigh = weigh,
    .spin = spin,
};

}  // namespace fastnmt::cpu::FASTNMT_ISA
