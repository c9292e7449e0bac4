#include "csrc/engine/cpu/frame.h"

namespace fastnmt {

void Distinct::assign(std::span<const int32_t> list) {
  numbers.clear();
  of.clear();
  for (const int32_t number : list) {
    if (number + 1 >= std::ssize(places_)) places_.resize(number + 2, -1);
    int32_t& place = places_[number + 1];
    if (place < 0) {
      place = int32_t(numbers.size());
      numbers.push_back(number);
    }
    of.push_back(place);
  }
  for (const int32_t number : numbers) places_[number + 1] = -1;
}

cpu::Rows Frame::create(int value, int count, const int32_t* of) {
  int width = shapes[value].width;
  if (shapes[value].per >= Per::kAttention) {
    for (const Memory* memory : memories) width = std::max(width, memory->tokens);
  }
  const cpu::Rows rows = buffers[value].rows(count, width);
  values[value] = {{rows, count, of}};
  return rows;
}

std::span<const cpu::Reading> Frame::read(int value) {
  readings.clear();
  for (size_t i = 0; i < sentences.size(); ++i)
    readings.push_back({sentences[i], memories[i]->tokens, memories[i]->values[value]});
  return readings;
}

}  // namespace fastnmt
