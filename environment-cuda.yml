# environment.yml for NVIDIA GPUs. With open build strings the solver may take CPU builds without a word.
# CUDA 12 runs on every driver from 525 on, so one environment serves all of a cluster's nodes.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2 * cuda*
  - pytorch >=2.10 cuda*
  - torchvision * cuda*
  - cuda-version=12
  - scipy
  - pip
