# The environment that ./run builds for a CPU. Detectron2 is not on PyPI, so it and PyTorch come from conda-forge;
# pip adds the rest from pyproject.toml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2
  - pytorch>=2.10
  - torchvision
  - scipy
  - pip
