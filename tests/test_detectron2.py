"""Detectron2's own components, as its users would put them around the model."""

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyCall as L
from detectron2.config import LazyConfig, instantiate
from detectron2.data import (
    DatasetCatalog,
    DatasetMapper,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from detectron2.data import transforms as T
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import AMPTrainer, SimpleTrainer, create_ddp_model, default_writers, hooks
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.utils.visualizer import Visualizer

import dome_detr_d2 as dome
from dome_detr_d2 import model_zoo
from dome_detr_d2.cli import main
from dome_detr_d2.config import load_config
from dome_detr_d2.data.datasets.catalog import register_folder, restoring_catalog
from dome_detr_d2.data.scenes import make_scene

from .helpers import (
    SMALL_RUN,
    load,
    logged,
    make_model,
    random_corners,
    read_json,
    training_input,
    write_coco,
    write_visdrone,
)


@pytest.fixture
def registered(scenes):
    for split in ("train", "val"):
        register_coco_instances(f"mine_{split}", {}, str(scenes / f"annotations/{split}.json"), str(scenes / split))
    yield
    for split in ("train", "val"):
        DatasetCatalog.remove(f"mine_{split}")
        MetadataCatalog.remove(f"mine_{split}")


def stock_mapper(is_train):
    augmentations = [L(T.RandomCrop)(crop_type="absolute_range", crop_size=(64, 96))] if is_train else []
    return L(DatasetMapper)(is_train=is_train, augmentations=augmentations, image_format="RGB")


def stock_loaders():
    train, test = (L(get_detection_dataset_dicts)(names=f"mine_{x}", filter_empty=False) for x in ("train", "val"))
    return {
        "dataloader.train": L(build_detection_train_loader)(
            dataset=train, mapper=stock_mapper(True), total_batch_size=2
        ),
        "dataloader.test": L(build_detection_test_loader)(dataset=test, mapper=stock_mapper(False)),
    }


@pytest.mark.parametrize("loader", ["stock", "ours"])
def test_coco_evaluator_agrees_with_ours_on_images_that_need_tiles(trained, scenes, registered, tmp_path, loader):
    checkpoint = trained / "model_final.pth"
    ours = dome.evaluate(checkpoint, "mine_val", overrides={"dataloader.evaluator.protocol": "coco"})
    config = load_config("custom/dome_n", {"dataset.eval": "mine_val"}, stock_loaders() if loader == "stock" else {})
    evaluator = COCOEvaluator("mine_val", output_dir=str(tmp_path), use_fast_impl=False)
    theirs = inference_on_dataset(dome.load_model(checkpoint), instantiate(config.dataloader.test), evaluator)["bbox"]
    assert ours["AP"] > 5
    assert (theirs["AP"], theirs["AP50"]) == pytest.approx((ours["AP"], ours["AP50"]), abs=0.1)


@torch.no_grad()
def test_the_model_returns_what_the_predictor_does_and_the_visualizer_draws_it(trained):
    image = make_scene(5, 230, 310).image
    expected = dome.Predictor(trained / "model_final.pth", score_threshold=0, device="cpu")(image[..., ::-1])
    model = dome.load_model(trained / "model_final.pth")
    found = model([{"image": torch.tensor(image).permute(2, 0, 1).float()}])[0]["instances"]
    assert (len(found), found.image_size) == (len(expected), (230, 310))
    torch.testing.assert_close(found.scores, expected.scores, atol=1e-4, rtol=0)
    assert torch.cdist(found.pred_boxes.tensor, expected.pred_boxes.tensor, p=1).amin(1).max() < 0.05
    drawn = Visualizer(image, {"thing_classes": model.classes.names}).draw_instance_predictions(found[:5]).get_image()
    assert not np.array_equal(drawn, image)


def test_without_a_density_target_the_model_makes_the_mappers():
    model, item = make_model("model.neck.defe.absolute=False"), training_input(random_corners(5))
    torch.testing.assert_close(model([{"image": item["image"], "instances": item["instances"]}]), model([item]))


@pytest.mark.parametrize("kind", [SimpleTrainer, AMPTrainer])
def test_stock_trainers_with_the_stock_mapper_and_checkpointer(registered, scenes, tmp_path, monkeypatch, kind):
    cfg = load_config("custom/dome_n", {"model.num_classes": 4, "dataset.train": "mine_train"}, stock_loaders())
    model = cfg.optimizer.params.model = instantiate(cfg.model)
    before = model.projections[0].weight.clone()
    trainer = kind(model, instantiate(cfg.dataloader.train), instantiate(cfg.optimizer))
    if kind is AMPTrainer:  # It asserts that there is a GPU at each step. Without one its scaler is off.
        monkeypatch.setattr("detectron2.engine.train_loop.torch", _WithAGpu())
    trainer.register_hooks([hooks.PeriodicCheckpointer(DetectionCheckpointer(model, str(tmp_path)), period=9)])
    trainer.train(0, 2)
    assert not torch.equal(model.projections[0].weight, before)

    with pytest.raises(dome.UserError, match="Pass its config"):
        dome.Predictor(saved := tmp_path / "model_final.pth")
    loaded = dome.load_model(saved, cfg)
    assert loaded.classes.names == ("person", "car", "truck", "tank")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert "AP" in dome.evaluate(saved, scenes, config="custom/dome_n")


class _WithAGpu:
    cuda = type("cuda", (), {"is_available": staticmethod(lambda: True)})

    def __getattr__(self, name):
        return getattr(torch, name)


def stock_script(config_file, options, resume):
    """What Detectron2's lazyconfig_train_net.py, which its package lacks, does with a config."""
    cfg = LazyConfig.apply_overrides(LazyConfig.load(config_file), options)
    LazyConfig.save(cfg, f"{cfg.train.output_dir}/config.yaml")
    model = cfg.optimizer.params.model = instantiate(cfg.model).to(cfg.train.device)
    kind = AMPTrainer if cfg.train.amp.enabled else SimpleTrainer
    trainer = kind(
        create_ddp_model(model, **cfg.train.ddp), instantiate(cfg.dataloader.train), instantiate(cfg.optimizer)
    )
    checkpointer = DetectionCheckpointer(model, cfg.train.output_dir, trainer=trainer)

    def test():
        return inference_on_dataset(model, instantiate(cfg.dataloader.test), instantiate(cfg.dataloader.evaluator))

    trainer.register_hooks(
        [
            hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier)),
            hooks.PeriodicCheckpointer(checkpointer, **cfg.train.checkpointer),
            hooks.EvalHook(cfg.train.eval_period, test),
            hooks.PeriodicWriter(default_writers(cfg.train.output_dir, cfg.train.max_iter), cfg.train.log_period),
        ]
    )
    checkpointer.resume_or_load(cfg.train.init_checkpoint, resume=resume)
    trainer.train(trainer.iter + 1 if resume else 0, cfg.train.max_iter)


def test_the_stock_script_trains_evaluates_and_resumes_a_benchmark_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    write_visdrone(tmp_path, "train", images=3)
    images = write_visdrone(tmp_path, "val", images=2) / "images"
    options = ["model.backbone.weights=random", "dataset.input_size=96", "dataloader.train.total_batch_size=2"]
    options += [f"train.output_dir='{tmp_path}'", "dataloader.train.num_workers=0"]
    for steps in (2, 3):
        stock_script(model_zoo.get_config_file("visdrone/dome_s.py"), [*options, f"train.max_iter={steps}"], steps > 2)
    assert list(logged(tmp_path, "bbox/AR500")) == [2, 3]

    saved = [tmp_path / "model_final.pth", images, "--config-file", tmp_path / "config.yaml", "--threshold=0"]
    assert main(["predict", *map(str, saved), f"--output={tmp_path / 'out'}"]) == 0
    assert (
        read_json(tmp_path / "out/detections.json")[0]["category_name"]
        in MetadataCatalog.get("visdrone_val").thing_classes
    )


@pytest.mark.parametrize("parts", ["ours", "stock", "stock mapper"])
def test_a_registered_dataset_trains_by_its_name(registered, tmp_path, parts):
    stock = {
        "ours": {},
        "stock": stock_loaders()
        | {"dataloader.evaluator": L(COCOEvaluator)(dataset_name="mine_val", output_dir=str(tmp_path))},
        "stock mapper": {"dataloader.train.mapper": stock_mapper(True)},
    }[parts]
    run = dome.train("custom/dome_n", "mine_train", tmp_path, SMALL_RUN | {"dataset.eval": "mine_val"} | stock)
    assert load(run.checkpoint)["class_names"] == ["person", "car", "truck", "tank"] and "AP50" in run.metrics


def test_our_loader_iterates_over_the_folder_that_its_config_names(scenes, tmp_path):
    write_coco(tmp_path / "train.json", tmp_path)
    with restoring_catalog():
        register_folder(tmp_path)
        for folder, images in [(scenes, 12), (tmp_path, 1)]:
            loader = instantiate(load_config("custom/dome_n", {"dataset.path": folder}).dataloader.train)
            assert (len(loader.dataset), next(iter(loader))[7]["image"].shape) == (images, (3, 160, 160))


def test_a_folder_that_a_registered_dataset_would_hide_is_refused(registered, scenes, tmp_path):
    with pytest.raises(dome.UserError, match="custom_train"):
        dome.train(output=tmp_path, overrides={"dataset": {"path": scenes, "train": "mine_train", "eval": "mine_val"}})
