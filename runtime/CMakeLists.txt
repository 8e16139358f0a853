add_subdirectory(job)
add_subdirectory(telemetry)
add_subdirectory(folder)
add_subdirectory(resolve)
add_subdirectory(script)
if(XLAUNCH_RUNTIME OR SKBUILD)
  add_subdirectory(kernels/cpu)
endif()
if(NOT XLAUNCH_RUNTIME)
  if(SKBUILD)
    add_subdirectory(python)
  endif()
  return()
endif()

add_subdirectory(data)
add_subdirectory(hub)
add_subdirectory(gguf)
add_subdirectory(track)
add_subdirectory(rewards)
add_subdirectory(prepare)
add_subdirectory(store)

include(${PROJECT_SOURCE_DIR}/scripts/cmake/torch.cmake)
add_subdirectory(kernels)
add_subdirectory(gpu)

# The Torch layers. A layer can reach only those that it names here.
function(xlaunch_torch_layer name)
  xlaunch_layer(${name} FOLDERS ${name} PUBLIC ${ARGN})
  target_include_directories(xlaunch_${name} PUBLIC include)
  xlaunch_use_torch(xlaunch_${name})
endfunction()

xlaunch_torch_layer(comm xlaunch_env xlaunch_job xlaunch_store)
xlaunch_torch_layer(agent xlaunch_comm xlaunch_gpu xlaunch_job COLD)
xlaunch_torch_layer(blocks xlaunch_kernels xlaunch_job FOLDERS blocks/experts blocks/gemma4 blocks/long_rows blocks/prefixes)
xlaunch_link_whole(xlaunch_blocks xlaunch_blocks)
xlaunch_torch_layer(optim xlaunch_kernels xlaunch_job xlaunch_comm)
xlaunch_torch_layer(engine xlaunch_kernels xlaunch_job xlaunch_comm xlaunch_telemetry)
xlaunch_torch_layer(checkpoint xlaunch_engine xlaunch_folder)
xlaunch_torch_layer(learner xlaunch_agent xlaunch_checkpoint xlaunch_optim COLD)
xlaunch_torch_layer(snapshot xlaunch_learner xlaunch_resolve COLD)
# The one loop that all of a snapshot's bytes pass through.
find_package(hwy 1.4 REQUIRED)
target_link_libraries(xlaunch_snapshot PRIVATE hwy::hwy)
target_compile_options(xlaunch_snapshot PRIVATE -fopenmp-simd)
xlaunch_optimize(snapshot/checked_copy.cpp)
xlaunch_torch_layer(train xlaunch_snapshot xlaunch_gguf xlaunch_rewards xlaunch_blocks xlaunch_resolve FOLDERS generate objectives train/courses library)

if(PROJECT_IS_TOP_LEVEL AND NOT XLAUNCH_SANITIZE)
  add_subdirectory(python)
endif()

# What a program of one's own links; runtime/include holds its headers.
add_library(xlaunch::runtime ALIAS xlaunch_train)
target_compile_features(xlaunch_train PUBLIC cxx_std_20)

# libxlaunch.so exports what these two define, and nothing else.
set_source_files_properties(agent/agent.cpp library/engine.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# LibTorch ships Gloo's process group but none of Gloo's headers. The group holds Gloo's types only
# by pointer, so declarations are enough.
set_source_files_properties(comm/network.cpp PROPERTIES
                            COMPILE_DEFINITIONS USE_C10D_GLOO
                            INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/comm/gloo_declarations)
