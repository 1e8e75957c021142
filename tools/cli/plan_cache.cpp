#include "tools/cli/plan_cache.h"

#include <algorithm>

namespace conmatch {

// The cache only saves time, so trouble with it is a warning.
PlanCache::PlanCache(Backend& backend) : plans_(backend.plans) {
  const char *cache = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
  if (!backend.is_cuda() || (cache == nullptr && home == nullptr)) return;
  std::string card = backend.name();
  std::ranges::replace_if(
      card, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  path_ = (cache != nullptr ? Path(cache) : Path(home) / ".cache") / "conmatch" / CONMATCH_VERSION /
          (card + ".toml");
  try {
    if (exists(path_)) plans_.fastest = stored_ = read_toml(path_)["plans"];
  } catch (const std::exception& error) {
    warn("ignoring the plan cache: ", error.what());
  }
}

void PlanCache::on_save() {
  if (path_.empty() || plans_.fastest == stored_) return;
  stored_ = plans_.fastest;
  try {
    create_directories(path_.parent_path());
    write_file(path_, toml_table("plans", stored_));
  } catch (const std::exception& error) {
    warn("the plans are not cached: ", error.what());
  }
}

}  // namespace conmatch
