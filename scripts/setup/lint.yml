# Formatters and linters.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - clang-tools=22
  - clang=22
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2.3
