#include "tests/emulator/runtime/errors.h"

#include <map>
#include <set>
#include <utility>

namespace conmatch::emulator {
namespace {

struct Errors {
  cudaError_t last = cudaSuccess;
  std::set<std::string> texts;  // callers may keep a string for ever
  std::map<cudaError_t, const char*> latest_reason{{cudaSuccess, "no error"}};
};

Errors& errors() {
  static Errors& errors = *new Errors;
  return errors;
}

}  // namespace

cudaError_t refuse(cudaError_t error, const std::string& reason) {
  errors().latest_reason[error] = errors().texts.insert(reason).first->c_str();
  return errors().last = error;
}

}  // namespace conmatch::emulator

using conmatch::emulator::errors;

cudaError_t cudaGetLastError() { return std::exchange(errors().last, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  const auto found = errors().latest_reason.find(error);
  return found != errors().latest_reason.end() ? found->second : "an error that the emulator has not raised";
}
