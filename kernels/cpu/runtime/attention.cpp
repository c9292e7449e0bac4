#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::cpu {
namespace {

// Queries that share one pass over the keys. More would push their exponentials out of L1.
constexpr int kQueriesAtOnce = 8;
// An additive score's term takes as long as this many multiply-adds in a product.
constexpr int kTermCost = 6;

int64_t pairs_in(std::span<const Reading> readings) {
  int64_t pairs = 0;
  for (const Reading& reading : readings)
    pairs += int64_t{reading.tokens} * (reading.rows.end - reading.rows.begin);
  return pairs;
}

}  // namespace

void attention_scores(const Kernels& kernels, Context& context, ConstRows queries,
                      std::span<const Reading> readings, const float* vector, int width, Rows out) {
  const int rows = readings.back().rows.end;
  const auto kernel = vector ? kernels.additive_scores : kernels.dot_scores;
  const int64_t work = pairs_in(readings) * width;
  context.multiply_adds += work;
  const int parts = context.team->parts(rows, work * (vector ? kTermCost : 2));
  const Rows scratch =
      context.floats[0].rows(parts, (kQueriesAtOnce + 2) * attention_stride(width));
  context.team->split(rows, 1, parts, [&](Range mine, int part) {
    for (const Reading& reading : readings) {
      const int end = std::min(mine.end, reading.rows.end);
      for (int row = std::max(mine.begin, reading.rows.begin); row < end; row += kQueriesAtOnce) {
        kernel({queries, reading.memory, vector, row, std::min(kQueriesAtOnce, end - row),
                reading.tokens, width, scratch[part], out});
      }
    }
  });
}

void weighted_sum(const Kernels& kernels, Context& context, ConstRows weights,
                  std::span<const Reading> readings, int width, Rows out) {
  const int64_t work = pairs_in(readings) * width;
  context.multiply_adds += work;
  const int parts = context.team->parts(width / kColumnGrain, 2 * work);
  context.team->split(width, kColumnGrain, parts, [&](Range columns, int) {
    for (const auto& [rows, tokens, values] : readings) {
      kernels.weighted_sum({weights,
                            {values.data + columns.begin, values.stride},
                            rows.begin,
                            rows.end - rows.begin,
                            tokens,
                            columns.end - columns.begin,
                            {out.data + columns.begin, out.stride, out.index}});
    }
  });
}

}  // namespace fastnmt::cpu
