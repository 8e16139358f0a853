# The launcher as a CUDA build has it. This definition of built_with_cuda() keeps env's out.
add_executable(xlaunch-cuda $<TARGET_OBJECTS:xlaunch> ${PROJECT_SOURCE_DIR}/env/machine/cuda.cpp)
target_compile_definitions(xlaunch-cuda PRIVATE XLAUNCH_CUDA=1)
target_link_libraries(xlaunch-cuda PRIVATE xlaunch_plan xlaunch_watch xlaunch_report)
set_target_properties(xlaunch-cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The mock of the driver needs NVIDIA's header, which scripts/test links into the build folder.
file(GLOB header CONFIGURE_DEPENDS ${PROJECT_BINARY_DIR}/nvml/nvml.h)
if(header)
  add_library(fake-nvml MODULE nvml.cpp machines.cpp abi_check.cpp)
  target_include_directories(fake-nvml PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(fake-nvml SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/nvml)
  target_compile_options(fake-nvml PRIVATE -O0)
  set_target_properties(fake-nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fake-nvml)
endif()
