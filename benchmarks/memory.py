"""Counts on a CPU the memory that a training step of S, M and L must hold under mixed precision.

A GPU needs more: CUDA's context, cuDNN's workspaces, the backward pass's temporaries and the allocator's gaps.
"""

import argparse

import torch
from detectron2.config import instantiate
from tabulate import tabulate
from torch import Tensor

from dome_detr_d2.config import load_config
from dome_detr_d2.modeling import DomeDETR
from dome_detr_d2.utils.allocator import keep_freed_memory
from tests.helpers import random_corners, training_input


def state_bytes(model: DomeDETR) -> int:
    """The weights and their moving average, and for those that learn a gradient and AdamW's two moments."""
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    return 2 * weights + 3 * sum(tensor.nbytes for tensor in model.parameters() if tensor.requires_grad)


def saved_bytes(model: DomeDETR, size: int, objects: int) -> int:
    """What autograd keeps from one image's forward pass. Views of one storage count once."""
    storages = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage  # Held, so that no later tensor gets its address.
        return tensor.detach()

    batch = [training_input(random_corners(objects, size), (size, size))]
    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor), torch.autocast("cpu", torch.bfloat16):
        model(batch)
    return sum(storage.nbytes() for storage in storages.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=800, help="the image's side; the recipe's largest is 960")
    parser.add_argument("--objects", type=int, default=300)
    args = parser.parse_args()

    keep_freed_memory()
    rows = []
    for name in "sml":
        torch.manual_seed(0)
        cfg = load_config(f"visdrone/dome_{name}", ["model.backbone.weights=random"])
        model = instantiate(cfg.model).to(memory_format=torch.channels_last)
        state, image = state_bytes(model) / 1e9, saved_bytes(model, args.size, args.objects) / 1e9
        rows.append([name.upper(), state, image, state + 4 * image, state + 8 * image])
    print(tabulate(rows, ["GB", "state", "each image", "4 images", "8 images"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
