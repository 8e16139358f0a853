# `scripts/package conda` builds this. The host's versions are those of scripts/setup/build.yml.
schema_version: 1

package:
  name: xlaunch
  version: ${{ env.get("XLAUNCH_VERSION") }}

source:
  path: ../../..

build:
  number: 0
  string: cpu_h${{ hash }}_0
  script:
    env:
      CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    content:
      - cmake --preset default $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX="$PREFIX"
        -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG -DXLAUNCH_TESTS=OFF
      - cmake --build build --target installed --parallel "$CPU_COUNT"
      - cmake --install build

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake 4.4.*
    - ninja 1.13.*
    - ccache 4.14.*
    - pkg-config 0.29.*
  host:
    - libtorch 2.14.1.* cpu_mkl*
    - cli11 2.7.*
    - yaml-cpp 0.8.*
    - fmt 12.1.*
    - libboost-devel 1.91.*
    - libhwy 1.4.*
    - nlohmann_json 3.12.*
    - simdjson 4.6.*
    - libparquet 25.*
    - oniguruma 6.9.*
    - libutf8proc 2.11.*
    - libcurl 8.*
    - openssl 3.*
    - libhwloc 2.*
    - xxhash 0.8.*
    - zlib 1.3.*
    - zstd 1.5.*
    - bzip2 1.0.*
    - lz4-c 1.10.*
    - libarrow
  ignore_run_exports:
    from_package:
      # Only its headers are used.
      - libboost-devel

tests:
  - package_contents:
      files:
        - bin/xlaunch
        - lib/cmake/xlaunch/xlaunchConfig.cmake
        - libexec/xlaunch/xlaunch-parquet
        - libexec/xlaunch/xlaunch_ray/__main__.py
        - share/xlaunch/configs/chat.yaml
  - script:
      - test "$(xlaunch --version)" = "xlaunch $PKG_VERSION"
      - xlaunch --num_processes 2 --cpu test

about:
  summary: A launcher and a sharded trainer for fine-tuning language models
  license: Apache-2.0
  license_file:
    - LICENSE
    - scripts/packaging/NOTICES.txt
