cmake_minimum_required(VERSION 3.13)
project(embed C)

find_package(jitcache REQUIRED)
find_package(OpenCL REQUIRED)
add_executable(embed embed.c)
target_link_libraries(embed PRIVATE jitcache::jitcache OpenCL::OpenCL)
