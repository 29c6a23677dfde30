import pytest

from .comparison import CASES, inference_differences, training_differences


@pytest.mark.parametrize(("name", "scene_name"), CASES)
@pytest.mark.parametrize("folded", [False, True], ids=["as trained", "folded"])
def test_inference(name, scene_name, folded, device):
    assert [x for x in inference_differences(name, scene_name, folded, device) if not x.is_small] == []


def test_training_step(device):
    assert [x for x in training_differences(device) if not x.is_small] == []
