// Writing CSV that a spreadsheet shows as text.
#pragma once

#include <string>
#include <vector>

namespace conmatch {

// A spreadsheet takes a field that starts with one of these for a formula. So such a field is written with an
// apostrophe before it, as is one that has only apostrophes before such a start; readers take one off again.
inline bool needs_apostrophe(std::string_view field) {
  const size_t first = field.find_first_not_of('\'');
  return first != field.npos && std::string_view("=+-@\t\r").find(field[first]) != field.npos;
}

// Quoted if it holds a separator, a quote or a line break, or has a space at either end.
inline std::string csv_text(std::string field) {
  if (needs_apostrophe(field)) field.insert(field.begin(), '\'');
  if (field.find_first_of(",;\t\"\r\n") == field.npos && !field.starts_with(' ') && !field.ends_with(' '))
    return field;
  std::string quoted = "\"";
  for (const char letter : field) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

}  // namespace conmatch
