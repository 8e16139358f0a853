# What makes and checks the wheel.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
  - scikit-build-core=1.1
  - auditwheel=6.6
  - patchelf=0.19
  - yaml-cpp-static=0.8
