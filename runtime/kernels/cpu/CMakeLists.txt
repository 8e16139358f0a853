# The CPU's kernels need no LibTorch. They leave the functions of threads.h to whoever links them.
find_package(hwy 1.4 REQUIRED)

xlaunch_layer(kernels_cpu FOLDERS . PRIVATE xlaunch_env hwy::hwy)
xlaunch_sources(cpu_sources .)
xlaunch_optimize(${cpu_sources})
# Left to fuse at will, the compiler could round a loop's tail differently from its body.
target_compile_options(xlaunch_kernels_cpu PRIVATE -ffp-contract=off -fopenmp-simd)
# Beside the baseline this leaves AVX2, AVX-512 and NEON, the last two with and without bf16.
set(unused_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_SPR HWY_AVX10_2 HWY_ALL_SVE)
list(JOIN unused_targets | unused_targets)
target_compile_definitions(xlaunch_kernels_cpu PRIVATE "HWY_DISABLED_TARGETS=(${unused_targets})")
