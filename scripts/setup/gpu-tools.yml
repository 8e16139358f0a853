# What scripts/gpu-check inspects and packs binaries with.
channels:
  - conda-forge
dependencies:
  - cuda-cuobjdump=13.0
  - patchelf=0.19
  # The bundle carries this one, since later builds load 35 MB of ICU for the sake of cookies.
  - libcurl=8.20
