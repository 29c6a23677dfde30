"""Times `Predictor` beside libreyolo's port of the authors' code, on the made-up checkpoints and scenes of the tests.

    ./run python -m pip install --no-deps --target /tmp/peer libreyolo==1.6.0 mss requests typer certifi urllib3
    ./run python -m benchmarks.inference --peer /tmp/peer

Each contender has a process of its own, and they take turns, so that a noisy moment hits all alike. Ours is timed from
pixels to boxes; the peer is timed for its deployed network alone.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from dome_detr_d2.runtime import keep_freed_memory
from tests.parity.inputs import released_state, scene

CASES = [
    ("s_aitod", "sparse"),
    ("s_aitod", "typical"),
    ("s_aitod", "dense"),
    ("m_visdrone", "typical"),
    ("l_aitod", "typical"),
]

_best_score: Callable[[np.ndarray], float]  # Each process's own detector, which takes an RGB image.


def load_ours(model: str, device: str) -> None:
    from dome_detr_d2 import Predictor

    with tempfile.TemporaryDirectory() as folder:
        torch.save({"model": released_state(model)}, path := Path(folder) / "model.pth")
        predictor = Predictor(path, score_threshold=0, device=device)
    global _best_score
    _best_score = lambda image: predictor(image[..., ::-1]).scores[0].item()  # noqa: E731


def load_peer(model: str, device: str, path: str, our_allocator: bool) -> None:
    sys.path.append(path)
    from libreyolo.models.domedetr.nn import LibreDOMEDETRModel

    if our_allocator:
        keep_freed_memory()
    state, (size, benchmark) = released_state(model), model.split("_")
    network = LibreDOMEDETRModel(size, len(state["decoder.enc_score_head.bias"]), benchmark)
    network.load_state_dict(state)
    network.deploy()
    network.eval().to(device)

    @torch.no_grad()
    def best_score(image: np.ndarray) -> float:
        pixels = torch.from_numpy(image).to(device).permute(2, 0, 1)[None].contiguous() / 255
        return network(pixels)["pred_logits"].max().sigmoid().item()

    global _best_score
    _best_score = best_score


def timed(image: np.ndarray) -> tuple[float, float]:
    start = time.perf_counter()
    score = _best_score(image)  # Reading it waits for the device.
    return time.perf_counter() - start, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, metavar="DIR", help="where libreyolo is installed")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()

    rows = []
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        ours, peer, tuned_peer = processes = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(3)]
        for model, scene_name in CASES:
            ours.submit(load_ours, model, args.device).result()
            peer.submit(load_peer, model, args.device, args.peer, False).result()
            tuned_peer.submit(load_peer, model, args.device, args.peer, True).result()
            image, turns = scene(scene_name)[0], []
            for process in processes * (args.repeats + 1):
                time.sleep(0.25)  # Until the last one's threads have stopped spinning.
                turns.append(process.submit(timed, image).result())
            seconds, scores = np.reshape(turns, (-1, 3, 2))[1:].T  # The first round warms up.
            own, plain, tuned = map(statistics.median, seconds)
            rows.append((model, scene_name, own, plain, plain / own, tuned, tuned / own, f"{np.ptp(scores):.0e}"))
    headers = ["model", "scene", "ours, s", "peer, s", "ratio", "peer, our allocator", "ratio", "best scores differ by"]
    print(tabulate(rows, headers, floatfmt=".2f", disable_numparse=[7]))


if __name__ == "__main__":
    main()
