# The environment that ./run builds. Detectron2 is not on PyPI, so it and PyTorch come from conda-forge;
# pip adds the rest from pyproject.toml. Build strings stay open, so that a machine with an NVIDIA driver
# can get the CUDA builds.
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
