# Builds the examples against an installed opscope:
#
#   cmake -S bindings/c/examples -B build -DCMAKE_PREFIX_PATH=$HOME/.local && cmake --build build

cmake_minimum_required(VERSION 3.13)
project(opscope_examples C CXX)

find_package(opscope 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(layers layers.cpp)
target_link_libraries(layers PRIVATE opscope::opscope)

add_executable(pipeline pipeline.c)
target_link_libraries(pipeline PRIVATE opscope::opscope Threads::Threads)

add_executable(queue queue.cpp)
target_link_libraries(queue PRIVATE opscope::opscope Threads::Threads)
