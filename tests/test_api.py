import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, Metadata, MetadataCatalog
from detectron2.structures import BoxMode
from omegaconf import OmegaConf

import dome_detr_d2 as dome
from dome_detr_d2 import model_zoo
from dome_detr_d2.config import load_config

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
    [
        ({"train.max_iters": 5}, "Did you mean"),
        ({"train": {"max_iters": 5}}, "Did you mean"),
        ({"train.max_iter": "5"}, "takes a value like"),
    ],
)
def test_a_mistyped_override_is_an_error(overrides, message):
    with pytest.raises(dome.UserError, match=message):
        dome.train(overrides=overrides)


def test_overrides_may_be_nested_or_numpy_numbers_or_one_text():
    cfg = load_config("custom/dome_n", {"train": {"max_iter": np.int64(7)}}, "train.seed=3")
    assert (cfg.train.max_iter, cfg.train.seed) == (7, 3)


def test_a_reference_to_the_width_of_a_users_part_is_not_migrated():
    cfg = model_zoo.get_config("custom/dome_n.py")
    cfg.model.neck = {"_target_": "builtins.dict", "width": 5, "inner": {"own": "${..width}", "ours": "${...width}"}}
    assert load_config(cfg).model.neck.inner == {"own": 5, "ours": cfg.model.embed_dim}


def test_a_tilde_is_the_home_folder(trained, scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").symlink_to(trained)
    (tmp_path / "a.png").symlink_to(scenes / "val/00101.png")
    assert load_config("~/run/config.yaml", {"train.output_dir": "~/b"}).train.output_dir == str(tmp_path / "b")
    assert dome.predict("~/run/model_final.pth", iter(["~/a.png"]), "~/c").results == tmp_path / "c/detections.json"


def test_data_prevails_over_the_dataset_that_the_config_names(trained, scenes):
    config = load_config(trained / "config.yaml", {"dataset.eval": "another"})
    expected = 100 * read_json(trained / "inference/scores.json")["metrics"]["AP50"]
    assert dome.evaluate(trained / "model_final.pth", scenes, config=config)["AP50"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "ids", "message"),
    [({"category_id": 1}, [1], "0 to 0"), ({"bbox_mode": BoxMode.XYWH_REL}, [1], "XYXY_ABS"), ({}, [1, 1], "image_id")],
)
def test_a_faulty_registered_dataset_is_refused(trained, scenes, monkeypatch, change, ids, message):
    box = {"bbox": [1, 1, 5, 5], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0} | change
    records = [{"file_name": str(scenes / "val/00101.png"), "image_id": i, "annotations": [box]} for i in ids]
    monkeypatch.setitem(DatasetCatalog.data, "faulty", lambda: records)
    monkeypatch.setitem(MetadataCatalog.data, "faulty", Metadata(name="faulty", thing_classes=["car"]))
    with pytest.raises(dome.UserError, match=message):
        dome.evaluate(trained / "model_final.pth", "faulty")


def test_the_zoo_gives_fresh_configs_and_their_models():
    model_zoo.get_config("aitod/dome_s.py").model.embed_dim = 8
    assert model_zoo.get_config("aitod/dome_s.py").model.embed_dim == 256
    assert model_zoo.get_config_file("aitod/dome_s.py").endswith("configs/aitod/dome_s.py")
    assert model_zoo.get("custom/dome_n.py").preprocessing.tile == 160
    with pytest.raises(dome.UserError, match="No trained weights"):
        model_zoo.get("aitod/dome_s.py", trained=True)
