cmake_minimum_required(VERSION 3.25)
project(conmatch VERSION 0.1.0 LANGUAGES CXX)

option(CONMATCH_CUDA "Build the CUDA backend if nvcc is found" ON)
option(CONMATCH_TESTS "Build the tests and, with CUDA's headers, the emulator" ON)
option(CONMATCH_PYTHON "Build the Python package, which needs nanobind" OFF)
option(CONMATCH_WERROR "Treat warnings as errors" OFF)
option(CONMATCH_STATIC "Link all but glibc statically, so that the programs can be copied elsewhere" ON)
set(conmatch_default_architectures 75 80 86 89 90 100 120)  # Those that nvcc does not know are left out.
set(CONMATCH_CARDS "${conmatch_default_architectures}" CACHE STRING "Compute capabilities to assemble for; later GPUs use the PTX")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)  # The programs and the Python module share their objects.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(tools/cmake/dependencies.cmake)
include(tools/cmake/cuda.cmake)

add_library(conmatch_options INTERFACE)
target_include_directories(conmatch_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(conmatch_options INTERFACE CONMATCH_VERSION="${PROJECT_VERSION}")
target_link_options(conmatch_options INTERFACE LINKER:--build-id)  # The autotune cache is keyed by it.
# Augmentation matches Pillow only if products and sums are rounded apart. errno would keep sqrt from vectorising.
set(host_flags -Wall -Wextra -ffp-contract=off -fno-math-errno -fno-semantic-interposition
  $<$<BOOL:${CONMATCH_WERROR}>:-Werror>)
list(JOIN host_flags "," nvcc_host_flags)
target_compile_options(conmatch_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${nvcc_host_flags},-fopenmp-simd;$<$<BOOL:${CONMATCH_WERROR}>:-Werror=all-warnings>>")

include(tools/cmake/targets.cmake)
include(tools/cmake/methods.cmake)
file(GLOB method_sources CONFIGURE_DEPENDS ssl/methods/*.cpp)
conmatch_list_methods(generated/built_in_methods.cpp ${method_sources})
file(GLOB compositions CONFIGURE_DEPENDS models/*.cpp)
list(APPEND compositions ${method_sources} ${PROJECT_BINARY_DIR}/generated/built_in_methods.cpp)
# The tests replace the first three or link without them. A network or a method is free to copy another's names.
set_source_files_properties(tools/bench/op_table.cpp tools/bench/main.cpp tools/cli/main.cpp
  ${compositions} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Plain C++, the same in every build. Networks and methods only queue ops, so they need no optimising.
file(GLOB engine_sources CONFIGURE_DEPENDS kernels/autotuner.cpp kernels/backend_choice.cpp kernels/host_limits.cpp
  kernels/messages.cpp kernels/software_key.cpp kernels/thread_pool.cpp kernels/cpu/*.cpp kernels/cpu/conv/*.cpp engine/*.cpp)
file(GLOB ssl_sources CONFIGURE_DEPENDS engine/distributed/*.cpp
  ssl/*.cpp ssl/config/*.cpp ssl/inference/*.cpp ssl/observers/*.cpp ssl/run/*.cpp ssl/transfer/*.cpp)
file(GLOB numeric_sources ssl/transfer/audit.cpp ssl/transfer/clusters.cpp ssl/transfer/graph.cpp
  ssl/transfer/linear_head.cpp ssl/transfer/matrix.cpp
  ssl/transfer/propagation.cpp)
list(REMOVE_ITEM ssl_sources ${numeric_sources})
conmatch_add_objects(conmatch_engine -O3 ${engine_sources} ${numeric_sources} data/dataset.cpp data/decoding.cpp)
conmatch_add_objects(conmatch_trainer -O1 ${ssl_sources})
# These call the readers, so they stay apart. A program that uses none of them links no reader.
set_source_files_properties(ssl/inference/predictor.cpp ssl/inference/reference.cpp
  ssl/run/learner_builder.cpp ssl/run/rank_run.cpp
  ssl/run/run_defaults.cpp ssl/run/session.cpp ssl/run/embedding_budget.cpp ssl/transfer/embeddings.cpp
  ssl/transfer/head_start.cpp PROPERTIES UNITY_GROUP session)
set_source_files_properties(ssl/transfer/options.cpp PROPERTIES UNITY_GROUP run)
conmatch_add_objects(conmatch_compositions -O0 ${compositions})
include(tools/cmake/readers.cmake)
set(host_objects
  $<TARGET_OBJECTS:conmatch_engine> $<TARGET_OBJECTS:conmatch_trainer> $<TARGET_OBJECTS:conmatch_compositions>
  $<TARGET_OBJECTS:conmatch_readers> $<TARGET_OBJECTS:conmatch_libraries>)
include(tools/cmake/recipes.cmake)
# Vectors never cross a call there, since every task is inlined whole; and multiply-adds should fuse.
file(GLOB simd_sources kernels/cpu/conv/*.cpp kernels/cpu/amx.cpp kernels/cpu/isa.cpp kernels/cpu/matmul.cpp kernels/cpu/microkernel.cpp
  kernels/cpu/transpose.cpp)
set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS "-O2;-Wno-psabi;-ffp-contract=fast;-fno-strict-aliasing")

# Files that run functors, for both backends; and the CUDA backend. The emulator builds both lists again.
file(GLOB CONMATCH_OP_SOURCES RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS engine/ops/*.cpp)
set(view_sources data/jitter.cpp data/photo_views.cpp data/sampler.cpp data/views.cpp data/whitening.cpp)
conmatch_join(CONMATCH_OP_SOURCES joined_ops.cpp)
conmatch_join(view_sources joined_views.cpp)
list(APPEND CONMATCH_OP_SOURCES kernels/reference.cpp ${view_sources})
set(CONMATCH_CUDA_SOURCES
  kernels/cuda/backend.cu kernels/cuda/cublas.cu kernels/cuda/implicit_gemm/conv.cu kernels/cuda/mma/conv.cu
  kernels/cuda/mma/weights.cu kernels/cuda/nccl.cu kernels/cuda/simt_gemm.cu kernels/cuda/small_ops.cu kernels/cuda/split_k.cu kernels/cuda/stream.cu kernels/cuda/verifier.cu)
if(CONMATCH_CUDNN_INCLUDE)
  list(APPEND CONMATCH_CUDA_SOURCES kernels/cuda/cudnn.cu)
endif()
list(APPEND CONMATCH_CUDA_SOURCES kernels/cuda/driver.cpp kernels/cuda/hardware.cpp)

add_library(conmatch_core STATIC ${CONMATCH_OP_SOURCES} ${host_objects})
target_link_libraries(conmatch_core PUBLIC conmatch_options conmatch_dependencies)
if(CONMATCH_HAS_CUDA)
  set_source_files_properties(${CONMATCH_OP_SOURCES} PROPERTIES LANGUAGE CUDA)
  target_sources(conmatch_core PRIVATE ${CONMATCH_CUDA_SOURCES} kernels/cuda/library.cpp)
  target_link_libraries(conmatch_core PRIVATE conmatch_cuda_options CUDA::cudart_static)
else()
  target_sources(conmatch_core PRIVATE kernels/no_cuda.cpp kernels/cuda/hardware.cpp)
endif()

conmatch_add_objects(conmatch_flags -O1 tools/cli/defaults.cpp tools/cli/flags.cpp)
conmatch_add_objects(conmatch_cluster -O1 tools/cluster/start_ranks.cpp tools/cluster/stop_signals.cpp)
file(GLOB commands CONFIGURE_DEPENDS tools/cli/*.cpp tools/labeling/*.cpp tools/report/*.cpp tools/sweep/*.cpp)
list(FILTER commands EXCLUDE REGEX "/cli/(defaults|flags)[.]cpp$")
conmatch_add_objects(conmatch_cli -O1 ${commands})
include(tools/cmake/pages.cmake)
conmatch_add_objects(conmatch_measure -O1
  tools/bench/launches.cpp tools/bench/measure.cpp tools/bench/op_inputs.cpp tools/bench/op_table.cpp)
conmatch_add_objects(conmatch_bench -O1 tools/bench/compare.cpp tools/bench/kernels.cpp tools/bench/main.cpp tools/bench/step.cpp)

conmatch_add_program(conmatch conmatch_cli conmatch_cluster conmatch_flags conmatch_core)
conmatch_add_program(conmatch-bench conmatch_bench conmatch_measure conmatch_flags conmatch_core)

include(tools/cmake/install.cmake)
if(CONMATCH_PYTHON)
  include(tools/cmake/python.cmake)
endif()

if(CONMATCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
