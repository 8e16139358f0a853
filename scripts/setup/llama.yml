# llama.cpp, which reads the GGUF files in tests, and whose speed scripts/bench reports.
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu_mkl*
  - python=3.13
  - gguf
  - safetensors
  - ml_dtypes
