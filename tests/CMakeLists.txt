add_library(conmatch_doctest INTERFACE)
conmatch_use_headers(conmatch_doctest doctest doctest/doctest.h doctest/doctest v2.4.9 .)

# The tests are plain C++: compiled once, and linked with the real backend and with the emulated one.
add_library(conmatch_test_cases OBJECT
  support/main.cpp
  kernels/autotuner_test.cpp kernels/conv_test.cpp kernels/cpu_test.cpp kernels/gemm_test.cpp
  kernels/passes_test.cpp
  engine/autograd_test.cpp engine/op_values_test.cpp engine/ops_test.cpp engine/parameters_test.cpp
  engine/random_test.cpp engine/ranks_test.cpp
  ssl/host_test.cpp ssl/learning_test.cpp ssl/method_vectors_test.cpp ssl/methods_test.cpp ssl/network_parts_test.cpp
  ssl/reference_test.cpp ssl/schema_test.cpp ssl/session_test.cpp ssl/training_test.cpp ssl/vectors_test.cpp
  ssl/propagation_test.cpp data/photo_views_test.cpp tools/bench_test.cpp)
target_link_libraries(conmatch_test_cases PUBLIC conmatch_options conmatch_dependencies conmatch_doctest)
target_compile_definitions(conmatch_test_cases PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS CONMATCH_TEST_VECTORS="${CMAKE_CURRENT_SOURCE_DIR}/vectors")
target_compile_options(conmatch_test_cases PRIVATE -O0)  # they take longer to compile than to run
conmatch_unite(conmatch_test_cases)
set_source_files_properties(support/main.cpp kernels/conv_test.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(kernels/cpu_test.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)

conmatch_add_program(conmatch-tests conmatch_test_cases conmatch_cluster conmatch_measure conmatch_core)
conmatch_add_program(conmatch-minimal MINIMAL conmatch_cli conmatch_cluster conmatch_flags conmatch_core)
conmatch_add_program(conmatch-textures MINIMAL conmatch_core)
target_sources(conmatch-textures_program PRIVATE support/write_textures.cpp)

conmatch_add_program(conmatch-bundled MINIMAL conmatch_cluster conmatch_measure conmatch_flags conmatch_core conmatch_doctest)
set_target_properties(conmatch-bundled_program PROPERTIES EXCLUDE_FROM_ALL ON)
target_compile_options(conmatch-bundled_program PRIVATE -O1)
target_sources(conmatch-bundled_program PRIVATE support/bundle_main.cpp ../tools/cli/main.cpp ../tools/bench/main.cpp)
set_source_files_properties(../tools/cli/main.cpp PROPERTIES COMPILE_DEFINITIONS main=cli_main)
set_source_files_properties(../tools/bench/main.cpp PROPERTIES COMPILE_DEFINITIONS main=bench_main)
foreach(objects conmatch_cli conmatch_bench conmatch_test_cases)
  target_sources(conmatch-bundled_program PRIVATE "$<FILTER:$<TARGET_OBJECTS:${objects}>,EXCLUDE,/main[.]cpp>")
endforeach()

function(conmatch_add_suites program device)
  foreach(suite ${ARGN})
    add_test(NAME ${suite}-${device} COMMAND ${program}_program --test-suite=${suite})
    set_tests_properties(${suite}-${device} PROPERTIES
      LABELS ${suite} ENVIRONMENT "CONMATCH_TEST_DEVICE=${device};OMP_WAIT_POLICY=passive"
      FAIL_REGULAR_EXPRESSION "assertions: +0 ")
  endforeach()
endfunction()
conmatch_add_suites(conmatch-tests cpu autotuner host vectors reference ops conv training methods networks recipes bench
  registry session learning cpu)

target_sources(conmatch-tests_program PRIVATE data/list_test.cpp)
target_compile_options(conmatch-tests_program PRIVATE -O0)
conmatch_add_suites(conmatch-tests cpu lists)

# tools/test installs there the wheels that write our fixtures and read our outputs.
find_program(test_python python3 HINTS ${PROJECT_SOURCE_DIR}/build/venv/bin NO_CACHE)
function(conmatch_add_script layer name)
  add_test(NAME ${name} COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/${layer}/${name}_test.py)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "CONMATCH_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/support")
endfunction()
conmatch_add_script(tools baselines)
conmatch_add_script(tools cli)
conmatch_add_script(tools docs)
conmatch_add_script(data image_cache)
conmatch_add_script(data image_formats)
conmatch_add_script(data own_images)
conmatch_add_script(data deep_images)
conmatch_add_script(data labels)
conmatch_add_script(tools outputs)
conmatch_add_script(tools honest_output)
conmatch_add_script(ssl finished_work)
conmatch_add_script(ssl shared_machine)
conmatch_add_script(ssl deploying)
conmatch_add_script(engine rendezvous)
conmatch_add_script(tools sweep)
conmatch_add_script(tools bench_cli)
conmatch_add_script(tools gpu_check)
conmatch_add_script(ssl faults)
conmatch_add_script(tools report)
conmatch_add_script(ssl diagnostics)

target_sources(conmatch-tests_program PRIVATE fuzz/parsers_test.cpp fuzz/targets.cpp)
conmatch_add_suites(conmatch-tests cpu parsers)
conmatch_add_script(data benchmarks)
conmatch_add_script(data fetch)
conmatch_add_script(ssl export)
conmatch_add_script(ssl init)
conmatch_add_script(ssl vit)
conmatch_add_script(ssl frozen_backbone)
conmatch_add_script(ssl short_runs)
conmatch_add_script(tools labeling)
conmatch_add_script(data hub)
conmatch_add_script(tools install)
set_property(TEST install APPEND PROPERTY ENVIRONMENT CONMATCH_CMAKE=${CMAKE_COMMAND}
  CXX=${CMAKE_CXX_COMPILER} "CXXFLAGS=${CMAKE_CXX_FLAGS}" CUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)

if(CONMATCH_PYTHON)
  foreach(script python python_process)
    conmatch_add_script(tools ${script})
    set_property(TEST ${script} APPEND PROPERTY ENVIRONMENT CONMATCH_CMAKE=${CMAKE_COMMAND})
  endforeach()
endif()

# This program sees the headers as they are installed, so it is kept from clang-tidy and from our own.
add_executable(conmatch-old-program compat/old_program.cpp)
set_target_properties(conmatch-old-program PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(conmatch-old-program conmatch_headers)
target_include_directories(conmatch-old-program BEFORE PRIVATE ${PROJECT_BINARY_DIR}/include/conmatch)
target_compile_options(conmatch-old-program PRIVATE -O0 -Wno-deprecated-declarations)
target_link_libraries(conmatch-old-program PRIVATE conmatch_core)
conmatch_add_script(compat old_programs)
set_property(TEST old_programs APPEND PROPERTY ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})

find_program(CONMATCH_MPIRUN mpirun)
if(CONMATCH_MPIRUN)
  conmatch_add_script(engine cluster)
  foreach(ranks 2 4)
    add_test(NAME ranks-mpi-${ranks} COMMAND ${CONMATCH_MPIRUN} --allow-run-as-root --oversubscribe --bind-to none
      --mca mpi_yield_when_idle 1 -n ${ranks} $<TARGET_FILE:conmatch-tests_program> --test-suite=ranks)
    set_tests_properties(ranks-mpi-${ranks} PROPERTIES PROCESSORS 2
      ENVIRONMENT "OMP_NUM_THREADS=1;ASAN_OPTIONS=detect_leaks=0" FAIL_REGULAR_EXPRESSION "assertions: +0 ")
  endforeach()
else()
  message(WARNING "conmatch: no mpirun, so several ranks on CPUs are not tested")
endif()

if(NOT CONMATCH_HAS_CUDA)
  return()
endif()

add_subdirectory(emulator)

# A source's language is a property of the directory, so here the same files are C++.
set(emulated_sources ${CONMATCH_OP_SOURCES} ${CONMATCH_CUDA_SOURCES})
list(TRANSFORM emulated_sources PREPEND ${PROJECT_SOURCE_DIR}/ REGEX "^[^/]")
set_source_files_properties(${emulated_sources} PROPERTIES LANGUAGE CXX)
add_library(conmatch_core_emulated STATIC ${emulated_sources} ${host_objects})
target_link_libraries(conmatch_core_emulated PUBLIC conmatch_dependencies PRIVATE conmatch_cuda_options conmatch_emulator)
target_compile_options(conmatch_core_emulated PRIVATE -O2)

conmatch_add_program(conmatch-emulated conmatch_cli conmatch_cluster conmatch_flags conmatch_core_emulated)
conmatch_add_program(conmatch-bench-emulated conmatch_bench conmatch_measure conmatch_flags conmatch_core_emulated)
conmatch_add_program(conmatch-tests-emulated conmatch_test_cases conmatch_cluster conmatch_measure conmatch_core_emulated conmatch_cuda_options)
target_sources(conmatch-tests-emulated_program PRIVATE kernels/plans_test.cpp kernels/traffic_test.cpp)
target_compile_options(conmatch-tests-emulated_program PRIVATE -O0)
conmatch_add_suites(conmatch-tests-emulated cuda vectors reference ops conv training methods bench plans traffic)
set_property(TEST methods-cuda APPEND PROPERTY ENVIRONMENT CONMATCH_TEST_BRIEF=1)
# A GPU with less shared memory takes other instances of the convolution.
add_test(NAME conv-cuda-8.6 COMMAND conmatch-tests-emulated_program "--test-case=*a block or a thread has many images")
set_tests_properties(conv-cuda-8.6 PROPERTIES FAIL_REGULAR_EXPRESSION "assertions: +0 "
  ENVIRONMENT "CONMATCH_TEST_DEVICE=cuda;CONMATCH_EMULATOR_CAPABILITY=86;OMP_WAIT_POLICY=passive")
conmatch_add_script(ssl emulated)

# A user's first minute: the GPU and its driver, the libraries, and the build.
add_executable(conmatch-probe support/probe.cpp ../kernels/no_cuda.cpp ../kernels/cuda/hardware.cpp ../kernels/cuda/library.cpp)
target_link_libraries(conmatch-probe PRIVATE conmatch_options ${CMAKE_DL_LIBS})
target_include_directories(conmatch-probe SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(conmatch-probe PRIVATE -O0)
add_library(conmatch_stream_test OBJECT kernels/stream_test.cpp)  # It alone has a kernel, and needs the emulator's headers.
target_link_libraries(conmatch_stream_test PRIVATE conmatch_emulator conmatch_doctest)
target_compile_options(conmatch_stream_test PRIVATE -O0)
target_sources(conmatch-tests-emulated_program PRIVATE $<TARGET_OBJECTS:conmatch_stream_test>)
conmatch_add_suites(conmatch-tests-emulated cuda stream)
conmatch_add_script(kernels gpu_faults)
conmatch_add_script(kernels libraries)
conmatch_add_script(tools toolkit)
foreach(script gpu_faults libraries toolkit)
  set_property(TEST ${script} APPEND PROPERTY ENVIRONMENT CONMATCH_CMAKE=${CMAKE_COMMAND} CXX=${CMAKE_CXX_COMPILER})
endforeach()

if(CONMATCH_NCCL_INCLUDE)
  target_sources(conmatch-tests-emulated_program PRIVATE kernels/nccl_test.cpp)
  conmatch_add_suites(conmatch-tests-emulated cuda nccl)
  foreach(ranks 2 4)
    add_test(NAME ranks-nccl-${ranks} COMMAND conmatch-tests-emulated_program --test-suite=ranks)
    set_tests_properties(ranks-nccl-${ranks} PROPERTIES PROCESSORS 2 FAIL_REGULAR_EXPRESSION "assertions: +0 "
      ENVIRONMENT "OMP_NUM_THREADS=1;CONMATCH_TEST_GPUS=${ranks};CONMATCH_EMULATOR_DEVICES=${ranks}")
  endforeach()
endif()

include(tour.cmake)

# cuobjdump is not part of every toolkit. tools/test then installs NVIDIA's wheel of it.
file(GLOB wheel_programs ${PROJECT_BINARY_DIR}/venv/lib/*/site-packages/nvidia/*/bin)
find_program(CONMATCH_CUOBJDUMP cuobjdump HINTS ${CUDAToolkit_BIN_DIR} ${wheel_programs})
conmatch_add_script(kernels sass)
list(JOIN CONMATCH_CARDS "," architectures)
set_property(TEST sass APPEND PROPERTY ENVIRONMENT CONMATCH_CUOBJDUMP=${CONMATCH_CUOBJDUMP} CONMATCH_CARDS=${architectures})
if(NOT CONMATCH_CUOBJDUMP)
  message(WARNING "conmatch: no cuobjdump, so the machine code is not tested")
  set_property(TEST sass PROPERTY DISABLED ON)
endif()
