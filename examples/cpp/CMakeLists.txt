cmake_minimum_required(VERSION 3.20)
project(translate LANGUAGES CXX)

find_package(fastnmt 0.1 REQUIRED COMPONENTS text)
add_executable(translate translate.cpp)
target_link_libraries(translate PRIVATE fastnmt::text)
