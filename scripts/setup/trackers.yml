# A real MLflow server and the wandb package, for the tests of --report_to.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
