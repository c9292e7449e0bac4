# The CPU kernels, added to `engine` once for each instruction set.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/cpu/*.cpp)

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
