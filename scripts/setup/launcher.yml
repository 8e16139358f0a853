# The part of build.yml that needs no LibTorch, with the oldest C library that PyTorch's wheels support.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64=2.28
  - gxx=15
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - pkg-config=0.29
  - cli11=2.7
  - yaml-cpp=0.8
  - fmt=12.1
  - libboost-devel=1.91
  - libhwy=1.4
  - nlohmann_json=3.12
  - libhwloc=2
  - xxhash=0.8
