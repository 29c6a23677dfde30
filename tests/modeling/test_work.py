"""What decides the speed on a GPU, counted on the CPU."""

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters

from dome_detr_d2 import Predictor
from dome_detr_d2.data.scenes import make_scene

from ..counting import count_work
from ..helpers import PAPER_RECIPE, make_model, random_corners, training_input
from ..parity.inputs import scene


def test_the_counter_sees_each_kind_of_wait():
    x = torch.arange(4.0)
    work = count_work(lambda: (x.sum().item(), x[x > 1], x.nonzero(), x.tolist(), x.cpu(), x.view(2, 2)))
    assert work == {"operators": 5, "reads": 5}


def test_an_image_costs_the_same_few_operators_and_reads_whatever_is_in_it(released):
    predictor = Predictor(released, device="cpu")
    predictor(scene("sparse")[0])  # The anchors are made once.
    sparse, dense = (count_work(lambda name=name: predictor(scene(name)[0])) for name in ("sparse", "dense"))
    assert max(sparse["operators"], dense["operators"]) <= 1200
    assert sparse["reads"] == dense["reads"] <= 8


@pytest.mark.parametrize("config", ["custom/dome_n", PAPER_RECIPE], ids=["n", "paper"])
def test_a_training_steps_work_hardly_grows_with_objects_or_images(config):
    def work(images, objects):
        batch = [training_input(random_corners(objects)) for _ in range(images)]
        model.zero_grad()
        return count_work(lambda: sum(model(batch).values()).backward())

    model = make_model(config=config)
    _, few, many, batch = work(1, 1), work(1, 3), work(1, 500), work(8, 3)
    assert many == few
    assert batch["reads"] == few["reads"] <= 12
    assert batch["operators"] < 1.2 * few["operators"] <= 5000


@pytest.mark.parametrize(("windows", "queries"), [(8, 64), (10**6, 10**6)])
@torch.no_grad()
def test_padded_counts_change_no_detection(trained, windows, queries, device):
    predictor = Predictor(trained / "model_final.pth", score_threshold=0.05, device=device)
    image = make_scene(3, 150, 230).image
    expected = predictor(image)
    predictor.network.model.pad_counts(windows=windows, queries=queries)
    torch.testing.assert_close(predictor(image).scores, expected.scores, atol=1e-5, rtol=0)


@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
def test_compiled_stages_have_no_breaks_and_settle(training):
    def run(side, objects, images):
        batch = [training_input(random_corners(objects), (side, side)) for _ in range(images)]
        model(batch) if training else model.detect(torch.stack([item["image"] for item in batch]).to(model.device))

    torch.compiler.reset()
    counters.clear()
    model = make_model("model.queries.paqi.max_queries=300", config=PAPER_RECIPE).train(training)
    graphs = CompileCounter()
    model.compile(backend=graphs)
    run(128, 3, 2)
    run(160, 7, 3)
    settled = graphs.frame_count
    for side, objects, images in [(128, 1, 2), (192, 50, 4), (160, 11, 5), (224, 0, 2)]:
        run(side, objects, images)
    assert not counters["graph_break"]
    assert graphs.frame_count == settled <= 11
