# Finds nvcc, and sets CONMATCH_HAS_CUDA. conmatch_cuda_options is for nvcc's builds and the emulator's alike.
include(${CMAKE_CURRENT_LIST_DIR}/gpu.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/nvcc.cmake)

set(CONMATCH_HAS_CUDA OFF)
conmatch_detect_gpus()
if(CONMATCH_CUDA)
  conmatch_choose_nvcc()
endif()
if(NOT CONMATCH_CUDA OR NOT CMAKE_CUDA_COMPILER)
  if(nvcc_faults)
    conmatch_gpu_warning("building for the CPU only, so no GPU will be used:" "${nvcc_faults}")
  elseif(gpu_present AND CONMATCH_CUDA)
    conmatch_gpu_warning("building for the CPU only, so the GPU will not be used: there is no nvcc on PATH or in "
      "/usr/local/cuda; install CUDA toolkit 12 or 13, or name its nvcc in CUDACXX")
  elseif(gpu_present)
    conmatch_gpu_warning("building for the CPU only, so the GPU will not be used: CONMATCH_CUDA is off; "
      "configure with -DCONMATCH_CUDA=ON")
  else()
    message(STATUS "conmatch: building for the CPU only")
  endif()
  return()
endif()
conmatch_architecture_flags(architecture_flags)

set(CMAKE_CUDA_ARCHITECTURES OFF)  # The flags below replace it.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # It is linked by name, so that the emulator can leave it out.
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(CONMATCH_HAS_CUDA ON)
conmatch_check_gpus(${CMAKE_CUDA_COMPILER_VERSION} "${CONMATCH_CARDS}")

# Python's nvidia-* wheels have the headers too. cudnn_graph.h came with cuDNN 9, the first that will do.
execute_process(COMMAND python3 -c "import sys; print(*sys.path[1:], sep=';', end='')" OUTPUT_VARIABLE sites ERROR_QUIET)
find_path(CONMATCH_CUDNN_INCLUDE cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${sites} PATH_SUFFIXES nvidia/cudnn/include)
find_path(CONMATCH_NCCL_INCLUDE nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${sites} PATH_SUFFIXES nvidia/nccl/include)
if(gpu_present AND NOT CONMATCH_CUDNN_INCLUDE)
  conmatch_gpu_warning("the GPU will be very slow in fp32, the only precision of a T4: cuDNN 9's headers are missing; "
    "run pip install nvidia-cudnn-cu${CUDAToolkit_VERSION_MAJOR}, and build again")
endif()

# CMake 3.25 does not know this flag of nvcc's.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr -Xfatbin=-compress-all ${architecture_flags}")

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
