# fastnmt._cuda: a plain library, named like an extension so that it is installed and found like one.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80 90)
endif()
enable_language(CUDA)
file(GLOB cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
add_library(_cuda MODULE EXCLUDE_FROM_ALL ${cuda_sources})
set_target_properties(_cuda PROPERTIES PREFIX "" SUFFIX .${Python_SOABI}.so CUDA_STANDARD 17)
target_link_libraries(_cuda PRIVATE ${CMAKE_DL_LIBS})
