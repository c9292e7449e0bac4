#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// Deeper products go in slices, so that a panel and a block's inputs stay in L2.
constexpr int kSliceWords = 512;
// A tile keeps a pointer to each row, and x86 has 15 registers for them and for the loop.
constexpr int kMostTileRows = 10;
// Plain weights are packed this many words at a time, on the stack.
constexpr int kPlainSliceWords = 128;
constexpr int kPanelRowBytes = kPanelColumns * kWordBytes;
constexpr int kCacheLine = 64;

struct Fp32 {
  using Word = float;
  using Sum = Vec;
  static constexpr int kSums = kFloatSums;
  static constexpr bool kScaled = false;
  static Sum step(Sum x, Sum weight, Sum sum) { return fma(x, weight, sum); }
  static const void* start(const Panels& weight, int column) { return weight.bias + column; }
};

struct Bf16 : Fp32 {
  static Sum step(Sum x, Sum weight, Sum sum) { return dot_bf16(x, weight, sum); }
};

struct EmulatedBf16 : Fp32 {
  static constexpr int kSums = 4;  // Few tile shapes, since speed is not its purpose.
  static Sum step(Sum x, Sum weight, Sum sum) { return emulated_dot_bf16(x, weight, sum); }
};

struct Int8 {
  using Word = int32_t;
  using Sum = Ints;
  static constexpr int kSums = kIntSums;
  static constexpr bool kScaled = true;
  static Sum step(Sum x, Sum weight, Sum sum) { return dot(x, weight, sum); }
  static const void* start(const Panels& weight, int column) { return weight.offsets + column; }
};

// One slice of the depth, for the panels at `column`.
struct Slice {
  const Panels& weight;
  int column;
  Range words;
  const char* panel;
  int64_t panel_bytes;
  bool first, last;
};

// Weights to bring into L2 during a tile: `step` bytes further for each word.
struct Prefetch {
  uintptr_t address;
  int64_t step;
};

// kVectors is two for each panel, or one for a panel whose second half is padding.
template <class Type, int kRows, int kVectors>
[[gnu::noinline]] void tile(const Slice& slice, const char* const* rows, const float* row_scales,
                            Prefetch prefetch, BlockRow* out, int out_column) {
  using Sum = typename Type::Sum;
  Sum sums[kRows][kVectors];
  const char* x[kRows];
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) {
    x[r] = rows[r];
    const char* start = static_cast<const char*>(
        slice.first ? Type::start(slice.weight, slice.column) : &out[r][out_column]);
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) sums[r][v] = load<Sum>(start + v * sizeof(Sum));
  }

  const char* panel = slice.panel;
  const int64_t panel_bytes = slice.panel_bytes;
  const int64_t end = int64_t{slice.words.end} * kWordBytes;
  int64_t at = int64_t{slice.words.begin} * kWordBytes;
  do {
    const auto input = [&](int r) { return splat(load<typename Type::Word>(x[r] + at)); };
    const auto weights = [&](int v) {
      return load<Sum>(panel + v / 2 * panel_bytes + v % 2 * sizeof(Sum));
    };
    if constexpr (kVectors <= 2) {
      for (int line = 0; line < kPanelRowBytes; line += kCacheLine)
        __builtin_prefetch(reinterpret_cast<const char*>(prefetch.address + line), 0, 2);
      prefetch.address += prefetch.step;
      const Sum left = weights(0), right = weights(kVectors - 1);
#pragma GCC unroll 16
      for (int r = 0; r < kRows; ++r) {
        const Sum value = input(r);
        sums[r][0] = Type::step(value, left, sums[r][0]);
        if constexpr (kVectors == 2) sums[r][1] = Type::step(value, right, sums[r][1]);
      }
    } else {
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const Sum weight = weights(v);
#pragma GCC unroll 16
        for (int r = 0; r < kRows; ++r) sums[r][v] = Type::step(input(r), weight, sums[r][v]);
      }
    }
    panel += kPanelRowBytes;
    at += kWordBytes;
  } while (at != end);

  const bool scale = Type::kScaled && slice.last;
  const float* scales = scale ? slice.weight.scales + slice.column : nullptr;
  const float* bias = slice.weight.bias + slice.column;
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      Vec sum = Vec(sums[r][v]);
      if (scale) {
        sum = fma(__builtin_convertvector(sums[r][v], Vec),
                  load(scales + v * kLanes) * row_scales[r], load(bias + v * kLanes));
      }
      store(&out[r][out_column + v * kLanes], sum);
    }
  }
}

template <class Type>
class Product {
  static constexpr int kTileRows = least(Type::kSums / 2, kMostTileRows);

 public:
  Product(const Operand& x, const Panels& weight, Block& block)
      : weight_(weight), block_(block), rows_(block.rows.end - block.rows.begin) {
    for (int r = 0; r < rows_; ++r) {
      const int row = block.rows.begin + r;
      x_[r] = x.words[row];
      if (Type::kScaled) scales_[r] = x.scales[x.words.index ? x.words.index[row] : row];
    }
  }

  // With `resume`, it adds to the block's sums.
  void run(bool resume = false) {
    const int slices = divide_up(weight_.depth, kSliceWords);
    for (int pass = 0; pass < weight_.passes; ++pass) {
      for (int i = 0; i < slices; ++i) {
        const Range words =
            slices == 1 ? Range{0, weight_.depth} : part_of(weight_.depth, i, slices);
        const int position = pass * weight_.depth + words.begin;
        sweep(words, position, position == 0 && !resume);
      }
    }
  }

 private:
  // One slice of every panel in the block. `position` counts words from a panel's start.
  void sweep(Range words, int position, bool first) {
    const int panel_words = weight_.passes * weight_.depth;
    const int next_position = position + words.end - words.begin;
    const int64_t panel_bytes = int64_t{panel_words} * kPanelRowBytes;
    const auto offset = [&](int column, int word) {
      return column / kPanelColumns * panel_bytes + int64_t{word} * kPanelRowBytes;
    };
    const auto [begin, end] = block_.columns;
    const bool last = next_position == panel_words;
    for (int column = begin; column < end;) {
      const Slice slice{weight_,     column, words, weight_.words + offset(column, position),
                        panel_bytes, first,  last};
      if (wide_tile<3>(slice, column) || wide_tile<4>(slice, column) || wide_tile<2>(slice, column))
        continue;
      column += kPanelColumns;
      const int64_t next = column < end ? offset(column, position)
                           : last       ? offset(end, 0)
                                        : offset(begin, next_position);
      const uintptr_t address = reinterpret_cast<uintptr_t>(weight_.words) + next;
      const bool padded = weight_.last_units && slice.column >= weight_.last_block;
      const int units = padded ? weight_.last_units - slice.column % kColumnGrain : kPanelColumns;
      if (units > kLanes) {
        tiles<2>(slice, address);
      } else if (units > 0) {
        tiles<1>(slice, address);
      }
    }
  }

  // With few rows, a tile takes several panels, to have enough independent sums in flight.
  template <int kPanels>
  bool wide_tile(const Slice& slice, int& column) {
    constexpr int kMostRows = least(Type::kSums / (2 * kPanels), 5);
    if constexpr (kMostRows > 0) {
      const int panels = (block_.columns.end - column) / kPanelColumns;
      if (rows_ > kMostRows || panels % kPanels) return false;
      with_constant<kMostRows>(rows_, [&](auto rows) {
        tile<Type, rows.value, 2 * kPanels>(slice, x_, scales_, {}, block_.sums,
                                            column - block_.columns.begin);
      });
      column += kPanels * kPanelColumns;
    }
    return kMostRows > 0;
  }

  // Every row against one panel. Each tile prefetches its share of the slice at `next`.
  template <int kVectors>
  void tiles(const Slice& slice, uintptr_t next) {
    const int count = divide_up(rows_, kTileRows);
    const int fewest = rows_ / count, larger = rows_ % count;
    Prefetch prefetch{next, divide_up(kPanelRowBytes, count)};
    for (int i = 0, row = 0; i < count; ++i) {
      const int size = fewest + (i < larger);
      with_constant<kTileRows>(size, [&](auto rows) {
        tile<Type, rows.value, kVectors>(slice, x_ + row, scales_ + row, prefetch,
                                         block_.sums + row, slice.column - block_.columns.begin);
      });
      row += size;
      prefetch.address += prefetch.step * (slice.words.end - slice.words.begin);
    }
  }

  const Panels& weight_;
  Block& block_;
  const int rows_;
  const char* x_[kBlockRows];
  float scales_[kBlockRows];
};

template <class Type>
int64_t spin_on(int64_t rounds) {
  typename Type::Sum sums[Type::kSums] = {}, x = {}, weight = {};
  keep(weight);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (auto& sum : sums) {
      keep(x);
      sum = Type::step(x, weight, sum);
    }
  }
#pragma GCC unroll 32
  for (auto& sum : sums) keep(sum);
  return rounds * Type::kSums * kLanes * (Type::kScaled ? kWordBytes : 1);
}

[[gnu::noinline]] void pack_and_multiply(Operand x, const Plain& weight, Block& block) {
  alignas(64) float words[kPlainSliceWords * kMostBlockColumns], bias[kMostBlockColumns];
  const Range columns = block.columns;
  block.columns = {0, columns.size()};
  for (int word = 0; word < weight.inputs; word += kPlainSliceWords) {
    const int depth = least(kPlainSliceWords, weight.inputs - word);
    pack(weight, columns, {word, word + depth}, words, bias);
    const Panels panels{reinterpret_cast<const char*>(words), depth, 1, bias};
    Product<Fp32>({x.words.from(0, int64_t{word} * kWordBytes)}, panels, block).run(word > 0);
  }
  block.columns = columns;
}

}  // namespace

void multiply(const Operand& x, const Panels& weight, Block& block) {
  if (const Plain* plain = weight.plain) {
    if (!plain->by_input && dots_are_cheaper(block.rows.size(), plain->inputs)) {
      multiply_by_dots(x, *plain, block);
    } else {
      pack_and_multiply(x, *plain, block);
    }
  } else if (weight.bf16 && has_bf16()) {
    Product<Bf16>(x, weight, block).run();
  } else if (weight.bf16) {
    Product<EmulatedBf16>(x, weight, block).run();
  } else if (weight.scales) {
    Product<Int8>(x, weight, block).run();
  } else {
    Product<Fp32>(x, weight, block).run();
  }
}

int64_t spin(bool int8, int64_t rounds) {
  return int8 ? spin_on<Int8>(rounds) : spin_on<Fp32>(rounds);
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
