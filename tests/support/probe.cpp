// Runs the two parts that the emulator replaces: the search for libraries, and a build without CUDA.
//
//   conmatch-probe                          says why a build without CUDA has no GPU
//   conmatch-probe LIBRARY FUNCTION ...     calls each `int FUNCTION()` in turn, and prints the results
#include <iostream>

#include "kernels/backend.h"
#include "kernels/cuda/hardware.h"
#include "kernels/cuda/library.h"

int main(int argc, char** argv) {
  using namespace conmatch;
  try {
    if (argc == 1) open_cuda(0);
    for (int i = 1; i + 1 < argc; i += 2) {
      std::cout << cuda::import_function<int()>(argv[i], argv[i + 1])() << "\n";
    }
    return 0;
  } catch (const cuda::NoGpuError& error) {
    std::cerr << "absent: " << error.what() << "\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
  }
  return 1;
}
