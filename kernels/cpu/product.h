// The packed matrix product that every kernel with weights is built on.
#pragma once

#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {

// An LSTM's block has four gates. The spare cache line spreads the rows over L1's sets.
constexpr int kMostBlockColumns = 4 * kColumnGrain;
using BlockRow = float[kMostBlockColumns + 16];

// Finished sums, with the bias, waiting in cache for an epilogue.
struct Block {
  Range rows, columns;
  alignas(64) BlockRow sums[kBlockRows];

  const float* row(int row) const { return sums[row - rows.begin]; }
};

// Fills block.sums for block.rows and block.columns.
void multiply(const Operand& x, const Panels& weight, Block& block);
// The same by dot products, for plain weights with a row for each output.
void multiply_by_dots(const Operand& x, const Plain& weight, Block& block);

// Multiplies `step` columns at a time, left to right within each run of rows, and hands each block
// to `epilogue`.
template <class Epilogue>
[[gnu::always_inline]] inline void for_blocks(const Operand& x, const Panels& weight, Range columns,
                                              int step, Epilogue&& epilogue) {
  Block block;
  const int runs = divide_up(x.rows, kBlockRows);
  for (int run = 0; run < runs; ++run) {
    block.rows = runs == 1 ? Range{0, x.rows} : part_of(x.rows, run, runs);
    for (int column = columns.begin; column < columns.end; column += step) {
      block.columns = {column, least(column + step, columns.end)};
      multiply(x, weight, block);
      epilogue(static_cast<const Block&>(block));
    }
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
