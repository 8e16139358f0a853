find_package(OpenMP REQUIRED COMPONENTS CXX)

# at::parallel_for is inline, and serial without OpenMP.
xlaunch_layer(kernel_threads FOLDERS cpu/pool PRIVATE xlaunch_env xlaunch_torch OpenMP::OpenMP_CXX)
xlaunch_optimize(cpu/pool/threads.cpp)
target_link_libraries(xlaunch_kernels_cpu INTERFACE xlaunch_kernel_threads)

xlaunch_layer(kernels FOLDERS . dispatch twin PUBLIC xlaunch_env PRIVATE xlaunch_kernels_cpu xlaunch_job)
xlaunch_use_torch(xlaunch_kernels)
