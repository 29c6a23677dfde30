from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from dome_detr_d2 import Predictor
from dome_detr_d2.config.building import load_model
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.deploy.folding import fold
from dome_detr_d2.modeling.tiling.network import TorchNetwork

from ..counting import count_work


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_graphs_give_the_eager_results_as_images_and_shapes_alternate_in_threads(trained, device, precision):
    if device != "cuda":
        pytest.skip("It needs a GPU.")
    checkpoint = trained / "model_final.pth"
    graphed = Predictor(checkpoint, device=device, precision=precision).network
    eager = TorchNetwork(fold(load_model(checkpoint)).to(device), precision)
    batches = [
        np.stack(
            [make_scene(10 * seed + i, 128, 96 + 64 * (seed % 2), 3 * seed + 1).image for i in range(1 + seed % 3)]
        )
        for seed in range(12)
    ]
    expected = [eager(batch) for batch in batches]
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(graphed, batches * 4)), expected * 4, atol=1e-4, rtol=0)
    operators = [count_work(lambda network=network: network(batches[0]))["operators"] for network in (graphed, eager)]
    assert operators[0] < operators[1] / 2
