# The programs that tests and benchmarks compare xlaunch with. oracle.txt adds those from PyPI.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - pip
  - etcd
