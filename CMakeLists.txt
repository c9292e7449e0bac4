cmake_minimum_required(VERSION 3.20)
file(STRINGS fastnmt/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(fastnmt VERSION ${version} LANGUAGES CXX)

option(FASTNMT_PYTHON "Build the Python extension, in place of the C library" OFF)
option(FASTNMT_CUDA "Build the CUDA module beside it" OFF)
option(FASTNMT_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "fastnmt's kernels need GCC or Clang, for their vector extensions")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(${PROJECT_SOURCE_DIR})
# The compiler may not fuse a product and a sum by itself: it could do so in one tile shape and not
# in another, and a row's bits would then depend on its batch.
set(flags -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers
          $<$<BOOL:${FASTNMT_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

# Compiles a folder as one file, since most of the compiler's time goes to the headers. Anonymous
# namespaces merge, so the remaining arguments name the files whose names would clash.
function(compile_together target folder)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  file(GLOB sources ${fastnmt_SOURCE_DIR}/${folder}/*.cpp)
  foreach(apart IN LISTS ARGN)
    list(REMOVE_ITEM sources ${fastnmt_SOURCE_DIR}/${folder}/${apart})
  endforeach()
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
endfunction()

file(GLOB engine_sources CONFIGURE_DEPENDS kernels/cpu/runtime/*.cpp csrc/engine/*.cpp
     csrc/engine/cpu/*.cpp csrc/engine/cuda/*.cpp)

find_package(Threads REQUIRED)
add_library(engine STATIC ${engine_sources})
target_link_libraries(engine PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/kernels.cmake)

if(FASTNMT_PYTHON)
  find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
  pybind11_add_module(_native NO_EXTRAS ${binding_sources})
  target_compile_options(_native PRIVATE -O2)
  compile_together(_native csrc/python grconv.cpp)
  # No time is spent in these, except the compiler's. With options of their own, they stay apart.
  set_source_files_properties(csrc/python/engine.cpp csrc/python/kernels.cpp
                              PROPERTIES COMPILE_OPTIONS -O1)
  target_link_libraries(_native PRIVATE engine)
else()
  include(cmake/library.cmake)
endif()

if(FASTNMT_PYTHON AND FASTNMT_CUDA)
  include(cmake/cuda.cmake)
endif()
