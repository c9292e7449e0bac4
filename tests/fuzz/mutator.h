#pragma once

#include <string_view>

namespace fastnmt::fuzz {

// Says that this input's model ran. Most of a corpus is errors, whose changes are errors too, so
// the mutator prefers these.
void note_success(std::string_view input);

}  // namespace fastnmt::fuzz
