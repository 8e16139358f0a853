add_subdirectory(spec)
if(NOT XLAUNCH_RUNTIME)
  return()
endif()

add_subdirectory(data)
add_subdirectory(hub)

include(${PROJECT_SOURCE_DIR}/scripts/cmake/torch.cmake)
add_subdirectory(kernels)
