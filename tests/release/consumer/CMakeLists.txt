cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(libpager 99 QUIET)
if(libpager_FOUND)
  message(FATAL_ERROR "libpager ${libpager_VERSION} claims to be a later version")
endif()
find_package(libpager ${WANTED} REQUIRED)

add_executable(from_c walk.c)
add_executable(from_cpp main.cc)
target_link_libraries(from_c PRIVATE libpager::pager)
target_link_libraries(from_cpp PRIVATE libpager::pager)
