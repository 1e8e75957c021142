// `conmatch list`
#include <fmt/core.h>

#include "ssl/method.h"
#include "tools/cli/commands.h"

namespace conmatch {

int list_command(const std::string& what) {
  if (what == "methods") {
    for (const MethodEntry& method : methods()) fmt::print("{:<13}{}\n", method.name, method.description);
  } else if (what == "models") {
    for (const NetworkFamily& family : network_families())
      fmt::print("{:<13}{}\n", family.pattern, family.description);
  } else {
    fmt::print(stderr, "No recipes are built in; --recipe takes a TOML file, such as a run's config.toml\n");
  }
  return 0;
}

}  // namespace conmatch
