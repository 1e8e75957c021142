# The Python package, as the install component `python`. pip installs that alone, and nothing else installs it.
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_BINARY_DIR}/venv/bin/python)  # tools/test has put nanobind there.
  set(Python_EXECUTABLE ${PROJECT_BINARY_DIR}/venv/bin/python)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS tools/python/*.cpp)
nanobind_add_module(_engine NB_SUPPRESS_WARNINGS ${bindings})
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # It is kept from clang-tidy.
conmatch_unite(_engine)
target_sources(_engine PRIVATE "$<FILTER:$<TARGET_OBJECTS:conmatch_cli>,EXCLUDE,/main[.]cpp>")
add_dependencies(_engine conmatch_cli)
target_link_libraries(_engine PRIVATE conmatch_cluster conmatch_flags conmatch_core conmatch_optional_libraries)
# It exports one symbol, so its C++ and CUDA runtimes never meet those of PyTorch or any other module.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__engine; local: *; };\n")
target_link_options(_engine PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map)

if(SKBUILD)  # Libraries may have been found outside the system's folders, such as in a conda environment.
  set_target_properties(_engine conmatch_program conmatch-bench_program PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
set(component COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _engine LIBRARY DESTINATION conmatch ${component})
install(TARGETS conmatch_program conmatch-bench_program RUNTIME DESTINATION conmatch/bin ${component})
install(DIRECTORY tools/python/conmatch DESTINATION . ${component} PATTERN __pycache__ EXCLUDE)
