cmake_minimum_required(VERSION 3.24)
project(kernels LANGUAGES CUDA)
add_library(kernels STATIC first.cu second.cu)
