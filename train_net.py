#!/usr/bin/env python
"""Trains or evaluates a LazyConfig, with the flags of Detectron2's lazyconfig_train_net.py.

    python train_net.py --config-file configs/custom/dome_n.py dataset.path=DIR train.output_dir=OUT

It is the same program as `dome-detr train`. The training itself is in dome_detr_d2/engine/runs.py.
"""

import sys

from dome_detr_d2.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
