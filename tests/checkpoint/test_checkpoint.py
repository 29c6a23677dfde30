import pytest
import torch

from dome_detr_d2 import Predictor, UserError
from dome_detr_d2.checkpoint import read_checkpoint
from dome_detr_d2.checkpoint.released import from_released
from dome_detr_d2.structures.classes import AITOD_CLASSES, Classes

from ..helpers import load
from ..parity.inputs import released_state


def test_ours_hold_plain_data(trained):
    contents = load(trained / "model_final.pth")
    assert contents["format_version"] == 6
    assert contents["class_names"] == ["person", "car", "truck", "tank"]
    assert contents["category_ids"] == [1, 2, 3, 4]
    band_selection = {"bands": None, "levels": None}
    tiling = {"size": 96, "stretch": False, "tile": 96, "overlap": 0.25, "region_tiles": 5, "resolution": None}
    assert contents["preprocessing"] == tiling | band_selection
    assert contents["architecture"]["queries"]["paqi"]["part"] == "PAQI"


class Marker:
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_opening_a_checkpoint_runs_no_code(trained, tmp_path):
    marker, contents = tmp_path / "marker", load(trained / "model_final.pth")
    torch.save(contents | {"scores": Marker(marker)}, tmp_path / "pickled.pth")
    call = {"part": "builtins.open", "file": str(marker), "mode": "w"}
    torch.save(contents | {"architecture": call}, tmp_path / "named.pth")
    for name in ("pickled.pth", "named.pth"):
        with pytest.raises(UserError, match=name):
            Predictor(tmp_path / name)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c["model"].pop("neck.defe.entry.weight"), r"1 missing \(first neck.defe.entry.weight"),
        (lambda c: c["model"].update(extra=torch.zeros(1)), "1 not in the model"),
        (lambda c: c["model"].update({"queries.embed.0.bias": torch.zeros(3)}), r"\(3,\) in the file, \(48,\) in"),
        (lambda c: c.update(format_version=99), "format version 99"),
        (lambda c: c.pop("class_names"), "class_names"),
        (lambda c: c.pop("format_version"), "neither one of our checkpoints"),
    ],
)
def test_one_that_does_not_fit_is_an_error(trained, tmp_path, damage, message):
    damage(contents := load(trained / "model_final.pth"))
    torch.save(contents, tmp_path / "a.pth")
    with pytest.raises(UserError, match=message):
        Predictor(tmp_path / "a.pth")


@pytest.mark.parametrize("length", [0, 100, 100_000])
def test_a_cut_off_file_is_an_error(trained, tmp_path, length):
    (tmp_path / "a.pth").write_bytes((trained / "model_final.pth").read_bytes()[:length])
    with pytest.raises(UserError, match=r"a\.pth is damaged"):
        read_checkpoint(tmp_path / "a.pth")


def test_a_released_training_file_gives_its_moving_average():
    state = released_state("s_aitod")
    checkpoint = from_released({"model": {}, "ema": {"module": state}}, "file", None)
    assert torch.equal(checkpoint.weights["queries.class_head.bias"], state["decoder.enc_score_head.bias"][:8])


def test_an_annotation_file_settles_whether_aitod_counts_from_one():
    state = released_state("s_aitod")
    checkpoint = from_released({"model": state}, "file", Classes(AITOD_CLASSES.names, tuple(range(1, 9))))
    assert checkpoint.classes.ids == tuple(range(1, 9))
    assert torch.equal(checkpoint.weights["queries.class_head.bias"], state["decoder.enc_score_head.bias"][1:])


def test_s_has_the_released_number_of_parameters(released):
    model = read_checkpoint(released).build_model()
    # The authors count 13,236,155, with these that prediction does not need.
    regression_head, constants, denoising, unused_logit = 257, 2, 10 * 256, 4 * 257
    assert (
        sum(p.numel() for p in model.parameters()) + regression_head + constants + denoising + unused_logit
        == 13_236_155
    )
