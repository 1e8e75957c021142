#include "tests/emulator/runtime/machine.h"

#include <cstdlib>

#include "tests/emulator/device/limits.h"
#include "tests/emulator/runtime/errors.h"

namespace conmatch::emulator {

int machine_setting(const char* variable, int fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::stoi(value) : fallback;
}

int compute_capability() { return machine_setting("CONMATCH_EMULATOR_CAPABILITY", 86); }

size_t max_shared_bytes() { return compute_capability() < 80 ? 64 * kKiB : kSharedPerBlockOptIn; }

cudaError_t injected_error(const std::string& call) {
  const char* value = std::getenv("CONMATCH_EMULATOR_ERROR");
  const std::string setting = value != nullptr ? value : "";
  if (!setting.starts_with(call + ":")) return cudaSuccess;
  return refuse(static_cast<cudaError_t>(std::stoi(setting.substr(call.size() + 1))), "an injected error");
}

}  // namespace conmatch::emulator
