import pytest

from dome_detr_d2 import UserError
from dome_detr_d2.config import load_config


@pytest.mark.parametrize("path", ["/data/my set=2, final (ü)", "2024", "a${b}"])
def test_a_path_stays_text(path):
    assert load_config("custom/dome_n", [f"dataset.path={path}"]).dataset.path == path


def test_values_are_read_as_usual():
    cfg = load_config("custom/dome_s", ["optimizer.eps=1e-6", "optimizer.betas=[0.8,0.9]", "dataset.path='a b'"])
    assert (cfg.optimizer.eps, list(cfg.optimizer.betas), cfg.dataset.path) == (1e-6, [0.8, 0.9], "a b")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.max_iters=5", "Did you mean train.max_iter?"),
        ("datset.path=x", "Did you mean dataset.path?"),
        ("train.max_iter=many", "takes a value like"),
        ("train.seed=1.5", "takes a value like"),
        ("train.ema=None", "cannot be left out"),
        ("model.neck.defe=false", "or null"),
        ("optimizer.lr=-1", "negative"),
        ("train.max_iter", "key=value"),
    ],
)
def test_a_mistyped_override_is_an_error(override, message):
    with pytest.raises(UserError, match=message):
        load_config("custom/dome_n", [override])


def test_an_unknown_config_lists_the_packaged_ones():
    with pytest.raises(UserError, match="custom/dome_n"):
        load_config("custom/dome_x")


def test_a_config_of_ones_own_derives_from_a_packaged_one(tmp_path):
    lines = ["from dome_detr_d2.config import load_config", 'globals().update(load_config("custom/dome_s"))']
    (tmp_path / "mine.py").write_text("\n".join([*lines, "dataset.crop_size = 256"]))
    cfg = load_config(str(tmp_path / "mine.py"), ["optimizer.eps=0.3"])
    assert (cfg.model.preprocessing.tile, cfg.optimizer.eps) == (256, 0.3)
