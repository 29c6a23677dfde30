import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from omegaconf import OmegaConf

import dome_detr_d2 as dome
from dome_detr_d2 import model_zoo

from .helpers import SMALL_RUN, load, read_json


def process_state():
    loggers = [logging.getLogger(name) for name in ("", "detectron2", "detectron2.engine.train_loop", "dome_detr_d2")]
    return (
        [(x.level, x.propagate, list(x.handlers), list(x.filters)) for x in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        dict(DatasetCatalog),
        {name: metadata.as_dict() for name, metadata in MetadataCatalog.items()},
    )


def test_training_twice_and_in_a_thread_leaves_the_process_and_the_config_as_they_were(scenes, tmp_path, monkeypatch):
    monkeypatch.setitem(DatasetCatalog.data, "custom_train", lambda: ["the user's own"])
    config = model_zoo.get_config("custom/dome_n.py")
    before, given = process_state(), OmegaConf.to_container(config)

    first = dome.train(config, data=scenes, output=tmp_path / "a", overrides=SMALL_RUN)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(dome.train, config, scenes, tmp_path / "b", SMALL_RUN).result()

    assert (process_state(), OmegaConf.to_container(config)) == (before, given)
    assert first.metrics == second.metrics and "AP50" in first.metrics
    assert load(second.checkpoint)["training"]["iteration"] == 1
    saved = [(run.folder / "config.yaml").read_text().replace(str(run.folder), "") for run in (first, second)]
    assert saved[0] == saved[1]
    assert (first.folder / "log.txt").read_text().count("Devices") == 1


def test_evaluating_needs_only_the_checkpoint_and_leaves_no_file(trained, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = 100 * read_json(trained / "inference/scores.json")["metrics"]["AP50"]
    assert dome.evaluate(trained / "model_final.pth", data=scenes)["AP50"] == pytest.approx(expected)
    assert not list(tmp_path.iterdir())
    with pytest.raises(dome.UserError, match="pass the run's config"):
        dome.evaluate(trained / "model_final.pth", scenes, overrides={"model.duplicate_iou": 0.9})


def test_several_processes_return_the_metrics(trained, scenes):
    expected = 100 * read_json(trained / "inference/scores.json")["metrics"]["AP50"]
    metrics = dome.evaluate(trained / "model_final.pth", scenes, overrides=["train.device=cpu"], num_gpus=2)
    assert metrics["AP50"] == pytest.approx(expected)


def test_predict_and_inspect_return_what_they_found(trained, scenes, tmp_path, caplog):
    (tmp_path / "broken.png").write_text("no image")
    inputs = [scenes / "val/00101.png", tmp_path / "broken.png"]
    done = dome.predict(trained / "model_final.pth", inputs, tmp_path / "out", threshold=0.1)
    assert done.num_detections == len(read_json(done.results)) > 0
    assert len(done.errors) == 1 and "broken.png" in done.errors[0] and "broken.png" in caplog.text
    assert {name: split["images"] for name, split in dome.inspect(scenes)["splits"].items()} == {"train": 12, "val": 21}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"train.max_iters": 5}, "Did you mean"), ({"train.max_iter": "5"}, "takes a value like")],
)
def test_a_mistyped_override_is_an_error(overrides, message):
    with pytest.raises(dome.UserError, match=message):
        dome.train(overrides=overrides)


def test_the_zoo_gives_fresh_configs_and_their_models():
    model_zoo.get_config("aitod/dome_s.py").model.embed_dim = 8
    assert model_zoo.get_config("aitod/dome_s.py").model.embed_dim == 256
    assert model_zoo.get_config_file("aitod/dome_s.py").endswith("configs/aitod/dome_s.py")
    assert model_zoo.get("custom/dome_n.py").preprocessing.tile == 160
    with pytest.raises(dome.UserError, match="No trained weights"):
        model_zoo.get("aitod/dome_s.py", trained=True)
