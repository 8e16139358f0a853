# Clang with libFuzzer and the sanitizers, and the libraries that the parsers use.
channels:
  - conda-forge
dependencies:
  - clangxx=22
  - compiler-rt=22
  - cmake=4.4
  - ninja=1.13
  - pkg-config=0.29
  - fmt=12.1
  - libboost-headers=1.91
  - nlohmann_json=3.12
  - simdjson=4.6
  - oniguruma=6.9
  - libutf8proc=2.11
  - xxhash=0.8
