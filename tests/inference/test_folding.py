import copy

import pytest
import torch
from detectron2.config import LazyCall as L
from detectron2.config import instantiate
from torch import nn

from dome_detr_d2.config import load_config
from dome_detr_d2.deploy.folding import fold
from dome_detr_d2.modeling import TimmBackbone

from ..helpers import make_model

BASELINE = ["model.neck.defe=null", "model.neck.mwas=null", "model.queries.paqi=null"]


@pytest.mark.parametrize("overrides", [[], BASELINE], ids=["whole", "baseline"])
@pytest.mark.parametrize("config", ["custom/dome_n", "custom/dome_t"])
@torch.no_grad()
def test_folding_changes_nothing_at_an_odd_size(overrides, config, device):
    model, images = make_model(*overrides, config=config), 255 * torch.rand(2, 3, 67, 93).to(device)
    for _ in range(20):
        model.network(images)  # So that BatchNorm has statistics to fold.
    folded = fold(copy.deepcopy(model.eval()))

    expected, actual = model.network(images).pyramid, folded.network(images).pyramid
    torch.testing.assert_close(actual.levels, expected.levels, atol=1e-3, rtol=0)
    torch.testing.assert_close(actual.density, expected.density, atol=1e-4, rtol=0)
    assert not any(
        isinstance(m, nn.BatchNorm2d) for part in (folded.backbone, folded.neck.fusion) for m in part.modules()
    )


@pytest.mark.parametrize(
    "name",
    [
        *("test_nfnet", "nf_regnet_b0", "nf_resnet26"),  # Without normalisers: a shortcut reads an activation's input.
        *("hgnetv2_b0", "hgnet_tiny", "resnet10t", "regnetx_002", "mobilenetv3_small_050"),
        *("test_efficientnet", "test_convnext", "test_byobnet", "repvit_m0_9"),
    ],
)
@torch.no_grad()
def test_folding_changes_nothing_with_any_kind_of_backbone(name, device):
    cfg = load_config("custom/dome_n").model
    cfg.backbone = L(TimmBackbone)(name=name, weights="random")
    model, images = instantiate(cfg).to(device), 255 * torch.rand(2, 3, 64, 96).to(device)
    for parameter in model.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, std=0.1)  # Residual branches start switched off.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.network(images)
    folded = fold(copy.deepcopy(model.eval()))

    expected, actual = model.network(images).pyramid, folded.network(images).pyramid
    torch.testing.assert_close(actual.levels, expected.levels, atol=1e-2, rtol=0)
