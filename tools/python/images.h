// The images and labels of one call from Python, which _inputs.py has checked.
#pragma once

#include <nanobind/ndarray.h>

#include <variant>

#include "data/images/source.h"
#include "ssl/config/settings.h"
#include "tools/python/call.h"

namespace conmatch::python {

template <int kDimensions>
using Pixels = nb::ndarray<const uint8_t, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;

// Values come as paths do, so that any file's name passes.
using PythonTable = std::map<std::string, Path>;
inline Table to_table(const PythonTable& values) { return {values.begin(), values.end()}; }

// No pixels are copied. A label is an index in `classes`, or -1.
class Images {
 public:
  static Images at_path(const Path& source);
  static Images of_array(const Pixels<4>& array, std::vector<int> labels, std::vector<std::string> classes);
  static Images of_list(const std::vector<std::variant<Pixels<3>, Path>>& items,
                        const std::vector<int>& labels, const std::vector<std::string>& classes);

  // Exactly one of these two is set.
  const Path& source() const { return source_; }
  const GivenData* given() const { return source_.empty() ? &given_ : nullptr; }

 private:
  Path source_;
  GivenData given_;
  std::vector<nb::ndarray<nb::ro>> owners_;
};

}  // namespace conmatch::python
