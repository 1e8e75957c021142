// The parsers that we wrote ourselves, as parsers_test.cpp and libFuzzer (tools/fuzz) both call them.
#pragma once

#include <string>
#include <vector>

namespace conmatch {

struct FuzzTarget {
  std::string name;
  void (*parse)(std::string_view bytes);  // must return or throw Error, whatever the bytes
  std::vector<std::string> samples;       // that it accepts
};

const std::vector<FuzzTarget>& fuzz_targets();

// False if the parser refuses the bytes. Every other exception passes through.
bool accepts(const FuzzTarget& target, std::string_view bytes);

}  // namespace conmatch
