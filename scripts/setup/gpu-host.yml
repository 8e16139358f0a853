# Stands in for the host of scripts/gpu-check --pack, which adds the PyTorch wheel that it packs for.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
