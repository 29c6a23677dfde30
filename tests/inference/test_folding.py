import copy

import pytest
import torch
from torch import nn

from dome_detr_d2.inference.folding import fold

from ..helpers import make_model

BASELINE = ["model.neck.defe=null", "model.neck.mwas=null", "model.queries.paqi=null"]


@pytest.mark.parametrize("overrides", [[], BASELINE], ids=["whole", "baseline"])
@torch.no_grad()
def test_folding_changes_nothing_at_an_odd_size(overrides):
    model, images = make_model(*overrides), 255 * torch.rand(2, 3, 67, 93)
    for _ in range(20):
        model.network(images)  # So that BatchNorm has statistics to fold.
    folded = fold(copy.deepcopy(model.eval()))

    expected, actual = model.network(images).pyramid, folded.network(images).pyramid
    torch.testing.assert_close(actual.levels, expected.levels, atol=1e-3, rtol=0)
    torch.testing.assert_close(actual.density, expected.density, atol=1e-4, rtol=0)
    assert not any(
        isinstance(m, nn.BatchNorm2d) for part in (folded.backbone, folded.neck.fusion) for m in part.modules()
    )
