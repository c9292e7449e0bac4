// From the fuzzer's input to a model file with a valid checksum.
//
// An input that starts with `{` is a manifest. Each string in it like "F32:6x12:0#1" names a
// tensor, and gives its type, its shape and how it is filled, so that a change to the text keeps
// the file whole. Any other input is a file, of which only the header's length and the checksum are
// mended.
#pragma once

#include <string>
#include <string_view>

namespace fastnmt::fuzz {

inline bool is_manifest(std::string_view input) { return input.starts_with('{'); }

// Empty if the tensors would be too large to be worth the time.
std::string make_file(std::string_view input);

}  // namespace fastnmt::fuzz
