# The CUDA sources, compiled as C++ against this folder's common/ptx.cuh, which hides the real one.
set(SANITIZE "" CACHE STRING "For example address,undefined or thread")

# The scheduler is the hardware: sanitizers must not take its bookkeeping for the kernel's memory.
add_library(scheduler STATIC scheduler.cpp)
target_compile_options(scheduler PRIVATE -O3 -fno-tree-loop-distribute-patterns -fcf-protection=none)
target_include_directories(scheduler BEFORE PUBLIC .)
target_compile_options(scheduler INTERFACE -fno-strict-aliasing)
if(SANITIZE)
  string(COMPARE EQUAL ${SANITIZE} thread THREADS)
  target_compile_definitions(scheduler PRIVATE $<IF:$<BOOL:${THREADS}>,WITH_TSAN,WITH_ASAN>)
  target_compile_options(scheduler INTERFACE -fsanitize=${SANITIZE} -fno-sanitize-recover=all -g1)
  target_link_options(scheduler INTERFACE -fsanitize=${SANITIZE})
endif()

list(TRANSFORM CUDA_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
set_source_files_properties(${CUDA_SOURCES} faults.cu PROPERTIES LANGUAGE CXX)
add_backend(cuda ${CUDA_SOURCES})
add_executable(faults faults.cu)
foreach(target cuda faults)
  target_include_directories(${target} BEFORE PRIVATE .)
  target_link_libraries(${target} PUBLIC scheduler)
endforeach()
