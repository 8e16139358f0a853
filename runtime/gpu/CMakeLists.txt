xlaunch_layer(no_gpu FOLDERS . PUBLIC xlaunch_env)
target_include_directories(xlaunch_no_gpu PUBLIC ../include)
xlaunch_use_torch(xlaunch_no_gpu)
if(NOT XLAUNCH_CUDA)
  add_library(xlaunch_gpu ALIAS xlaunch_no_gpu)
  return()
endif()

file(GLOB kernels CONFIGURE_DEPENDS ../kernels/cuda/*.cu)
add_library(xlaunch_kernels_cuda OBJECT ${kernels})
target_include_directories(xlaunch_kernels_cuda PRIVATE ${PROJECT_SOURCE_DIR})
# A kernel that spills registers or keeps an array in local memory does not build.
target_compile_options(xlaunch_kernels_cuda PRIVATE -std=c++20 --expt-relaxed-constexpr
                       -Wno-deprecated-gpu-targets
                       -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)

xlaunch_layer(gpu FOLDERS cuda ../kernels/cuda PUBLIC xlaunch_kernels PRIVATE xlaunch_kernels_cuda)
target_include_directories(xlaunch_gpu PUBLIC ../include)
xlaunch_use_torch(xlaunch_gpu)
set_source_files_properties(cuda/nccl.cpp PROPERTIES
                            COMPILE_DEFINITIONS USE_C10D_NCCL SKIP_PRECOMPILE_HEADERS ON)
