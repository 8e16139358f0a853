# nvcc, and a LibTorch with CUDA from conda-forge or a PyTorch wheel. Torch's own package is not
# used: it rewrites the CUDA flags and architectures, and asks for libraries that nothing here calls.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90)
  find_package(CUDAToolkit 12 REQUIRED)
  if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
    list(PREPEND CMAKE_CUDA_ARCHITECTURES 70-real)
  endif()
  # Blackwell needs code of its own: a driver older than nvcc cannot compile nvcc's PTX.
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120)
  endif()
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

find_file(XLAUNCH_TORCH_VERSION_FILE TorchConfigVersion.cmake REQUIRED
          PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES share/cmake/Torch)
block(PROPAGATE Torch_VERSION)
  include(${XLAUNCH_TORCH_VERSION_FILE})
  set(Torch_VERSION ${PACKAGE_VERSION})
endblock()
if(Torch_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "${XLAUNCH_TORCH_VERSION_FILE}: LibTorch ${Torch_VERSION}; use 2.10 or later")
endif()

set(TORCH_LIBRARIES CUDA::cudart)
foreach(name torch_cuda torch_cpu c10_cuda c10)
  find_library(XLAUNCH_LIBRARY_${name} ${name} REQUIRED)
  list(APPEND TORCH_LIBRARIES ${XLAUNCH_LIBRARY_${name}})
endforeach()
# Loading it registers ATen's CUDA operators, so a program needs it without naming any symbol of it.
list(PREPEND TORCH_LIBRARIES
     "-Wl,--push-state,--no-as-needed,${XLAUNCH_LIBRARY_torch_cuda},--pop-state")
find_path(XLAUNCH_TORCH_INCLUDE ATen/ATen.h REQUIRED)
find_path(XLAUNCH_NCCL_INCLUDE nccl.h REQUIRED)

# The header of Torch's NCCL group includes these, and a toolkit of nvcc alone lacks them.
foreach(header cublas_v2.h cusolverDn.h cusparse.h)
  find_file(XLAUNCH_HEADER_${header} ${header} PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
  if(NOT XLAUNCH_HEADER_${header})
    message(FATAL_ERROR "${CUDAToolkit_INCLUDE_DIRS}: no ${header}; add the development files of "
                        "cuBLAS, cuSOLVER and cuSPARSE to this CUDA toolkit")
  endif()
endforeach()

set(TORCH_INCLUDE_DIRS ${XLAUNCH_TORCH_INCLUDE})
# A wheel also holds the headers of fmt and other libraries, which would hide those of the ones that
# are linked here. So the compiler sees only links to Torch's own folders.
if(EXISTS ${XLAUNCH_TORCH_INCLUDE}/../version.py)
  set(TORCH_INCLUDE_DIRS ${PROJECT_BINARY_DIR}/torch_headers)
  file(MAKE_DIRECTORY ${TORCH_INCLUDE_DIRS})
  foreach(folder ATen c10 caffe2 torch)
    file(CREATE_LINK ${XLAUNCH_TORCH_INCLUDE}/${folder} ${TORCH_INCLUDE_DIRS}/${folder} SYMBOLIC)
  endforeach()
endif()
list(APPEND TORCH_INCLUDE_DIRS ${XLAUNCH_TORCH_INCLUDE}/torch/csrc/api/include
                               ${XLAUNCH_NCCL_INCLUDE})
