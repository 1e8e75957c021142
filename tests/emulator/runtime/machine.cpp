#include "tests/emulator/runtime/machine.h"

#include <cstdlib>

#include "tests/emulator/device/limits.h"
#include "tests/emulator/runtime/errors.h"

namespace conmatch::emulator {

int machine_setting(const char* variable, int fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::stoi(value) : fallback;
}

int compute_capability() { return machine_setting("CONMATCH_EMULATOR_CAPABILITY", 90); }

size_t max_shared_bytes() {
  const int capability = compute_capability();
  if (capability < 80) return 64 * kKiB;
  if (capability == 80) return 163 * kKiB;
  return capability == 90 || capability == 100 ? kSharedPerBlockOptIn : 99 * kKiB;
}

cudaError_t injected_error(const std::string& call) {
  const char* value = std::getenv("CONMATCH_EMULATOR_ERROR");
  const std::string setting = value != nullptr ? value : "";
  if (!setting.starts_with(call + ":")) return cudaSuccess;
  return refuse(static_cast<cudaError_t>(std::stoi(setting.substr(call.size() + 1))), "an injected error");
}

}  // namespace conmatch::emulator
