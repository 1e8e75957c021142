#include "data/libraries/absent.h"

#include "kernels/error.h"

namespace conmatch {

void fail_without(const char* name, const std::string& what) {
  fail(what, " needs a build with -DCONMATCH_", name, "=ON and without -DCONMATCH_MINIMAL");
}

}  // namespace conmatch
