# Finds nvcc, and sets CONMATCH_HAS_CUDA. conmatch_cuda_options is for nvcc's builds and the emulator's alike.
set(CONMATCH_HAS_CUDA OFF)
if(CONMATCH_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
endif()
if(NOT CONMATCH_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "conmatch: building for the CPU only")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF)  # the flags below replace it
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # it is linked by name, so that the emulator can leave it out
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(STATUS "conmatch: nvcc ${CMAKE_CUDA_COMPILER_VERSION} has no C++20; building for the CPU only")
  return()
endif()
find_package(CUDAToolkit REQUIRED)
find_path(CONMATCH_CUDNN_INCLUDE cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(CONMATCH_NCCL_INCLUDE nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
set(CONMATCH_HAS_CUDA ON)

# CMake 3.25 does not know this flag of nvcc's.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

# No kernel uses anything newer than 8.0, so one PTX, compiled once, is assembled for every card. It is also
# kept, for the driver to assemble on later cards.
list(TRANSFORM CONMATCH_CARDS PREPEND sm_ OUTPUT_VARIABLE cards)
list(JOIN cards "," cards)
string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr -Xfatbin=-compress-all -arch=compute_80 -code=${cards},compute_80")

add_library(conmatch_cuda_options INTERFACE)
target_compile_definitions(conmatch_cuda_options INTERFACE CONMATCH_CUDA)
if(CONMATCH_CUDNN_INCLUDE)
  target_compile_definitions(conmatch_cuda_options INTERFACE CONMATCH_CUDNN)
  target_include_directories(conmatch_cuda_options SYSTEM INTERFACE ${CONMATCH_CUDNN_INCLUDE})
endif()
if(CONMATCH_NCCL_INCLUDE)
  target_compile_definitions(conmatch_cuda_options INTERFACE CONMATCH_NCCL)
  target_include_directories(conmatch_cuda_options SYSTEM INTERFACE ${CONMATCH_NCCL_INCLUDE})
endif()
