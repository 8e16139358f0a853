# Laid over build.yml for CUDA 13: drivers from 580, and cards from compute capability 7.5.
channels:
  - conda-forge
dependencies:
  - libtorch=2.10.0=cuda130_mkl*
  - libparquet
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - libcublas-dev
  - libcurand-dev
  - libcusolver-dev
  - libcusparse-dev
  - nccl=2.29
