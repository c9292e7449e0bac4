# The engine under driver.cpp, for a machine whose Python is not at hand.
cmake_minimum_required(VERSION 3.20)
project(driver LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Release)
add_subdirectory(../.. fastnmt EXCLUDE_FROM_ALL)
# To build sooner. The kernels are other targets, and keep their flags.
target_compile_options(engine PRIVATE -O1)
compile_together(engine kernels/cpu/runtime team.cpp)
compile_together(engine csrc/engine network_reader.cpp)
compile_together(engine csrc/engine/cpu)
compile_together(engine csrc/engine/cuda)

add_executable(driver driver.cpp)
target_compile_features(driver PRIVATE cxx_std_20)
target_compile_options(driver PRIVATE -O1)
target_include_directories(driver PRIVATE ../..)
target_link_libraries(driver PRIVATE engine -static)
