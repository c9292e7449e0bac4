# The project under sanitizers, and its fuzzer. tests/fuzz/run.py drives this file.
cmake_minimum_required(VERSION 3.20)
project(fastnmt_sanitized LANGUAGES C CXX)

set(SANITIZERS "address,undefined" CACHE STRING "What follows -fsanitize=")
set(SANITIZED_SETS "portable;avx2" CACHE STRING "The instruction sets whose kernels are checked")
option(FUZZER "Build fuzz_model, which needs clang" OFF)

set(CMAKE_BUILD_TYPE Sanitized)  # One with no flags of its own.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=${SANITIZERS}
                    -fno-sanitize-recover=all)
add_link_options(-fsanitize=${SANITIZERS})
get_filename_component(root ../.. ABSOLUTE)
add_subdirectory(${root} fastnmt EXCLUDE_FROM_ALL)

# Checked kernels take long to compile. The others only have to link.
get_directory_property(targets DIRECTORY ${root} BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^kernels_")
list(TRANSFORM SANITIZED_SETS PREPEND kernels_ OUTPUT_VARIABLE checked)
list(REMOVE_ITEM targets ${checked})
foreach(target IN LISTS targets)
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(FILTER options EXCLUDE REGEX "sanitize|^-O1$|^-g1$")
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}")
endforeach()

# The standard library's own checks see an index past a vector's size but within its capacity.
target_compile_definitions(engine PUBLIC _GLIBCXX_ASSERTIONS)
if(TARGET _native)
  file(GLOB bindings ${root}/csrc/python/*.cpp)
  set_source_files_properties(${bindings} DIRECTORY ${root} PROPERTIES COMPILE_OPTIONS -O0)
endif()

if(FUZZER)
  # Coverage of the kernels' loops would slow the search and tell it nothing. So would
  # tracing comparisons, since the mutator knows the format.
  target_compile_options(engine PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
  add_executable(fuzz_model fuzz_model.cpp file_maker.cpp mutator.cpp)
  target_include_directories(fuzz_model PRIVATE ${root})
  target_link_libraries(fuzz_model PRIVATE engine)
  target_link_options(fuzz_model PRIVATE -fsanitize=fuzzer)
endif()
