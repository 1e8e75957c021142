// What a watcher of a back end learns about each piece of work (Backend::watch).
#pragma once

#include <string>
#include <typeinfo>

namespace conmatch {

// From shapes alone: each array that is read or written counts once, whatever the caches make of it.
struct Cost {
  double bytes = 0, flops = 0;
};

struct Launch {
  std::string phase;  // of the step
  std::string job,
      plan;  // the convolution or product that it is part of, if any, and the kernel chosen for it
  const std::type_info& kernel;
  Cost cost;
};

// Names for work that has no functor.
struct ClearMemory {};
struct CopyMemory {};

// A functor may state its cost for one element. Most read two floats and write one.
template <class F>
Cost cost_of(const F& f, double elements) {
  Cost each{3 * sizeof(float)};
  if constexpr (requires { f.cost(); }) each = f.cost();
  return {each.bytes * elements, each.flops * elements};
}

}  // namespace conmatch
