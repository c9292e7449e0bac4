# The CPU kernels, added to `engine` once for each instruction set.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/cpu/*.cpp)

# Compiles every kernel into the namespace `name`, over simd/<vector>.h, with the remaining flags.
function(add_instruction_set name vector)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${name} PRIVATE FASTNMT_ISA=${name} FASTNMT_SIMD_${vector})
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
  target_sources(engine PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  # With two, as in a universal binary, only the portable kernels are built.
  set(processor "${CMAKE_OSX_ARCHITECTURES}")
endif()

add_instruction_set(portable PORTABLE)
if(processor MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 warns about the undefined vectors inside its own intrinsics.
    list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  add_instruction_set(avx2 AVX2 -mfma -mavx2)

  # The same instruction, encoded as EVEX, runs on processors with AVX512-VNNI.
  option(FASTNMT_VNNI_AS_EVEX "Test the avxvnni kernels on a processor that lacks AVX-VNNI" OFF)
  mark_as_advanced(FASTNMT_VNNI_AS_EVEX)
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles([[int main() { asm("{vex} vpdpbusd %ymm0, %ymm0, %ymm0"); }]]
                            FASTNMT_ASSEMBLES_AVX_VNNI)
  if(FASTNMT_ASSEMBLES_AVX_VNNI)
    set(evex $<BOOL:${FASTNMT_VNNI_AS_EVEX}>)
    add_instruction_set(avxvnni AVX2 -mfma -mavx2 -DFASTNMT_VNNI_ENCODING="$<IF:${evex},evex,vex>")
    set_property(SOURCE kernels/cpu/runtime/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS
                 FASTNMT_AVX_VNNI $<${evex}:FASTNMT_VNNI_AS_EVEX>)
  endif()

  add_instruction_set(avx512 AVX512 ${avx512})
  add_instruction_set(avx512vnni AVX512 ${avx512} -mavx512vnni)
  target_compile_definitions(engine PRIVATE FASTNMT_X86)
elseif(processor MATCHES "^(aarch64|arm64|ARM64)$")
  # GCC's first scheduling pass loads all of a tile's weights at once, and so spills its sums.
  set(neon $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  add_instruction_set(neon NEON ${neon})
  add_instruction_set(neondot NEON ${neon} -march=armv8.2-a+dotprod -DFASTNMT_INT8_DOT)
  target_compile_definitions(engine PRIVATE FASTNMT_ARM)
endif()
