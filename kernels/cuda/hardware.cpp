#include "kernels/cuda/hardware.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace conmatch::cuda {
namespace {

namespace fs = std::filesystem;

fs::path system_root() {
  const char* root = std::getenv("CONMATCH_SYSTEM_ROOT");
  return root != nullptr && *root != '\0' ? root : "/";
}

std::string first_word_of(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

}  // namespace

bool has_nvidia_gpu() {
  std::error_code ignored;
  for (const auto& device : fs::directory_iterator(system_root() / "sys/bus/pci/devices", ignored)) {
    // NVIDIA also makes bridges and audio devices. PCI class 3 holds the display and 3D controllers.
    const bool is_nvidia = first_word_of(device.path() / "vendor") == "0x10de";
    if (is_nvidia && first_word_of(device.path() / "class").starts_with("0x03")) return true;
  }
  // A sandbox may hide the bus and pass the device files through.
  for (const auto& file : fs::directory_iterator(system_root() / "dev", ignored)) {
    const std::string name = file.path().filename().string();
    if (name.substr(0, name.find_first_of("0123456789")) == "nvidia" && name != "nvidia") return true;
  }
  return false;
}

void require_gpus_not_hidden() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) return;
  const std::string_view visible = variable;
  require<NoGpuError>(!visible.empty() && visible != "-1", "no usable GPU: CUDA_VISIBLE_DEVICES='", visible,
                      "' hides them all; unset it to use one");
}

std::string kernel_module_version() { return first_word_of(system_root() / "sys/module/nvidia/version"); }

}  // namespace conmatch::cuda
