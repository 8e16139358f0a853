find_package(hwy 1.4 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Only threads.cpp sees LibTorch here: at::parallel_for is inline, and serial without OpenMP.
xlaunch_layer(kernels_cpu FOLDERS cpu PRIVATE xlaunch_env xlaunch_torch hwy::hwy OpenMP::OpenMP_CXX)
xlaunch_sources(cpu_sources cpu)
xlaunch_optimize(${cpu_sources})
# Left to fuse at will, the compiler could round a loop's tail differently from its body.
target_compile_options(xlaunch_kernels_cpu PRIVATE -ffp-contract=off)
# Beside the baseline this leaves AVX2, AVX-512 and NEON, the last two with and without bf16.
set(unused_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_SPR HWY_AVX10_2 HWY_ALL_SVE)
list(JOIN unused_targets | unused_targets)
target_compile_definitions(xlaunch_kernels_cpu PRIVATE "HWY_DISABLED_TARGETS=(${unused_targets})")

xlaunch_layer(kernels FOLDERS . dispatch twin PUBLIC xlaunch_env PRIVATE xlaunch_kernels_cpu)
xlaunch_use_torch(xlaunch_kernels)
