# A user's project. -DWANTED= is the arguments of find_package, and -DMPI_SOURCE= a program on MPI.
cmake_minimum_required(VERSION 3.16)
project(outside C)
find_package(tutti ${WANTED} REQUIRED)

add_executable(sum sum.c)
target_link_libraries(sum PRIVATE tutti::tutti)
if(MPI_SOURCE)
  find_package(tutti REQUIRED COMPONENTS mpi)
  add_executable(allreduce ${MPI_SOURCE})
  target_link_libraries(allreduce PRIVATE tutti::mpi)
endif()
