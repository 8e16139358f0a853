# Laid over build.yml for CUDA 12: drivers from 525, and cards from compute capability 7.0.
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - gxx=14
  - libtorch=2.10.0=cuda129_mkl*
  - libparquet
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - libcublas-dev
  - libcurand-dev
  - libcusolver-dev
  - libcusparse-dev
  - nccl=2.29
