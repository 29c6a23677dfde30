import pytest
import safetensors.torch
import timm
import torch
from torchvision.transforms.functional import normalize

from dome_detr_d2 import UserError
from dome_detr_d2.checkpoint.checkpoint import load_whole
from dome_detr_d2.modeling import TimmBackbone

from ..helpers import make_model


@pytest.mark.parametrize(("name", "save"), [("b0.pth", torch.save), ("b0.safetensors", safetensors.torch.save_file)])
def test_weights_load_from_a_file(tmp_path, name, save):
    classifier = timm.create_model("hgnetv2_b0")
    save(classifier.state_dict(), tmp_path / name)
    backbone = TimmBackbone(name="hgnetv2_b0", weights=str(tmp_path / name))
    assert torch.equal(backbone.body.stem.stem1.conv.weight, classifier.stem.stem1.conv.weight)
    assert torch.equal(backbone.body.stages_3.downsample.conv.weight, classifier.stages[3].downsample.conv.weight)


def test_a_file_that_lacks_a_tensor_is_refused(tmp_path):
    state = timm.create_model("hgnetv2_b0").state_dict()
    del state["stages.2.downsample.conv.weight"]
    torch.save(state, tmp_path / "b0.pth")
    with pytest.raises(UserError, match=r"does not fit hgnetv2_b0: stages_2\.downsample"):
        TimmBackbone(name="hgnetv2_b0", weights=str(tmp_path / "b0.pth"))


def test_weights_load_by_name():
    try:
        published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    except Exception as error:
        pytest.skip(f"The model hub cannot be reached: {error}")
    backbone = TimmBackbone(name="timm/resnet18.a1_in1k", weights="imagenet")
    assert torch.equal(backbone.body.layer4[1].conv2.weight, published.layer4[1].conv2.weight)
    assert [(shape.channels, shape.stride) for shape in backbone.output_shape().values()] == [
        (64, 4),
        (128, 8),
        (256, 16),
        (512, 32),
    ]


@torch.no_grad()
def test_other_backbones_get_the_values_that_their_weights_expect_unless_trained_without(device):
    model = make_model("model.backbone.name=resnet10t", "model.backbone.weights=random", config="custom/dome_s").eval()
    images, body = torch.rand(1, 3, 64, 64, device=device), model.backbone.body
    imagenet = normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    torch.testing.assert_close(model.backbone(images)["res5"], body(imagenet)[-1])

    load_whole(model, {key: x for key, x in model.state_dict().items() if "pixel_" not in key}, "An earlier file")
    torch.testing.assert_close(model.backbone(images)["res5"], body(images)[-1])


def test_a_failed_download_stops_with_the_ways_out(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with pytest.raises(UserError, match=r"could not be downloaded.*weights=FILE.*weights=random"):
        TimmBackbone(name="hgnetv2_b0.ssld_stage1_in22k_in1k", weights="imagenet")


@pytest.mark.parametrize("name", ["no_such_model", "local-dir:resnet18"])
def test_only_timms_own_names_are_taken(name):
    with pytest.raises(UserError, match="timm has no model"):
        TimmBackbone(name=name, weights="random")


@pytest.mark.parametrize("config", ["custom/dome_n", "custom/dome_t"])
def test_a_backbone_that_rounds_sizes_down_works(config, device):
    model = make_model(config=config)
    other = type(model)(
        embed_dim=model.projections[0].out_channels,
        num_classes=3,
        backbone=TimmBackbone(name="convnext_atto", weights="random"),
        neck=model.neck,
        queries=model.queries,
        decoder=model.decoder,
    )
    outputs = other.to(device).eval().network(255 * torch.rand(1, 3, 67, 99, device=device))
    assert outputs.pyramid.density.shape == (1, 67, 99)
    assert outputs.predictions.logits.isfinite().all()
