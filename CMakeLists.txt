cmake_minimum_required(VERSION 3.20)
project(fastnmt LANGUAGES CXX)

option(FASTNMT_PYTHON "Build the Python extension" OFF)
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

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/cpu/*.cpp)
file(GLOB engine_sources CONFIGURE_DEPENDS kernels/cpu/runtime/*.cpp csrc/engine/*.cpp
     csrc/engine/cpu/*.cpp)

find_package(Threads REQUIRED)
add_library(engine STATIC ${engine_sources})
target_link_libraries(engine PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Compiles every kernel into the namespace `name`, over simd/<vector>.h, with the remaining flags.
function(add_instruction_set name vector)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${name} PRIVATE FASTNMT_ISA=${name} FASTNMT_SIMD_${vector})
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
  target_sources(engine PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_instruction_set(portable PORTABLE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 warns about the undefined vectors inside its own intrinsics.
    list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  add_instruction_set(avx2 AVX2 -mfma -mavx2)
  add_instruction_set(avx512 AVX512 ${avx512})
  add_instruction_set(avx512vnni AVX512 ${avx512} -mavx512vnni)
  target_compile_definitions(engine PRIVATE FASTNMT_X86)
endif()

if(FASTNMT_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
  pybind11_add_module(_native NO_EXTRAS ${binding_sources})
  target_compile_options(_native PRIVATE -O2)
  # No time is spent in these, except the compiler's.
  set_source_files_properties(csrc/python/engine.cpp csrc/python/kernels.cpp
                              PROPERTIES COMPILE_OPTIONS -O1)
  target_link_libraries(_native PRIVATE engine)
endif()

# A library with a C interface, named like an extension so that it is installed and found like one.
if(FASTNMT_PYTHON AND FASTNMT_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80 90)
  endif()
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
  add_library(_cuda MODULE EXCLUDE_FROM_ALL ${cuda_sources})
  set_target_properties(_cuda PROPERTIES PREFIX "" SUFFIX .${Python_SOABI}.so CUDA_STANDARD 17)
endif()
