// Takes the place of kernels/cuda/library.cpp. CONMATCH_EMULATOR_NO_LIBRARIES plays a machine that has none.
#include "tests/emulator/libraries/symbols.h"

#include <cstdlib>

#include "kernels/cuda/library.h"
#include "tests/emulator/runtime/machine.h"

namespace conmatch::cuda {

static size_t cudart_version() { return 13000; }
static size_t library_version() { return emulator::machine_setting("CONMATCH_EMULATOR_CUDNN", 91900); }

std::string load_error(const char*) {
  return std::getenv("CONMATCH_EMULATOR_NO_LIBRARIES") != nullptr ? "no such file" : "";
}

void* find_symbol(const char* library, const char* name) {
  if (!load_error(library).empty()) return nullptr;
  const std::string_view file = library;
  emulator::Symbols symbols;
  if (file.starts_with("libcublas.so")) symbols = emulator::cublas_symbols();
#ifdef CONMATCH_EMULATE_CUDNN
  if (file.starts_with("libcudnn")) symbols = emulator::cudnn_symbols();
#endif
#ifdef CONMATCH_EMULATE_NCCL
  if (file == "libnccl.so.2") symbols = emulator::nccl_symbols();
#endif
  // These only tell the caller that cuDNN's parts are all there, and of which version.
  if (file == "libcublasLt.so.13") symbols["cublasLtCreate"] = reinterpret_cast<void*>(&cudart_version);
  if (file.starts_with("libcudnn")) {
    symbols["cudnnGetCudartVersion"] = reinterpret_cast<void*>(&cudart_version);
    symbols["cudnnGetVersion"] = reinterpret_cast<void*>(&library_version);
  }
  const auto found = symbols.find(name);
  return found != symbols.end() ? found->second : nullptr;
}

}  // namespace conmatch::cuda
