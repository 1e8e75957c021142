# conmatch_dependencies: zlib, OpenMP and the header-only libraries.
include(FetchContent)

# Takes the system's copy of a header-only library; for users without root, fetches a pinned one.
function(conmatch_use_headers target name header repository tag folder)
  find_path(CONMATCH_${name}_INCLUDE ${header} PATH_SUFFIXES ${name})
  set(include ${CONMATCH_${name}_INCLUDE})
  if(NOT include)
    FetchContent_Declare(${name} URL https://github.com/${repository}/archive/${tag}.tar.gz
                         SOURCE_SUBDIR headers-only DOWNLOAD_EXTRACT_TIMESTAMP ON)
    FetchContent_MakeAvailable(${name})
    set(include ${${name}_SOURCE_DIR}/${folder})
  endif()
  target_include_directories(${target} SYSTEM INTERFACE ${include})
endfunction()

add_library(conmatch_dependencies INTERFACE)
conmatch_use_headers(conmatch_dependencies cli11 CLI/CLI.hpp CLIUtils/CLI11 v2.1.2 include)
conmatch_use_headers(conmatch_dependencies fmt fmt/core.h fmtlib/fmt 9.1.0 include)
conmatch_use_headers(conmatch_dependencies json nlohmann/json.hpp nlohmann/json v3.11.2 include)
conmatch_use_headers(conmatch_dependencies toml toml++/toml.h marzer/tomlplusplus v3.3.0 include)
conmatch_use_headers(conmatch_dependencies protozero protozero/pbf_writer.hpp mapbox/protozero v1.7.1 include)
conmatch_use_headers(conmatch_dependencies xxhash xxhash.h Cyan4973/xxHash v0.8.1 .)
target_compile_definitions(conmatch_dependencies INTERFACE FMT_HEADER_ONLY)
add_library(conmatch_stb INTERFACE)
conmatch_use_headers(conmatch_stb stb stb_image.h nothings/stb 8b5f1f3 .)  # it has no tags

set(ZLIB_USE_STATIC_LIBS ${CONMATCH_STATIC})
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
if(CONMATCH_STATIC AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(conmatch_dependencies INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${OpenMP_CXX_FLAGS}>)
  target_link_libraries(conmatch_dependencies INTERFACE -l:libgomp.a -static-libstdc++ -static-libgcc)
else()
  target_link_libraries(conmatch_dependencies INTERFACE OpenMP::OpenMP_CXX)
endif()
target_link_libraries(conmatch_dependencies INTERFACE ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
