"""libreyolo's port of the authors' code, as a black box."""

import sys

from torch import nn

from tests.parity.inputs import released_state


def peer_network(folder: str, model: str) -> nn.Module:
    """With the made-up weights that the tests call `model`."""
    sys.path.append(folder)
    from libreyolo.models.domedetr.nn import LibreDOMEDETRModel

    state, (size, benchmark) = released_state(model), model.split("_")
    network = LibreDOMEDETRModel(size, len(state["decoder.enc_score_head.bias"]), benchmark)
    network.load_state_dict(state)
    return network


def peer_criterion(num_classes: int) -> nn.Module:
    """With the paper's weights, and without the loss on the object count, which the paper does not have."""
    from libreyolo.models.dfine.matcher import HungarianMatcher
    from libreyolo.models.domedetr.loss import DomeCriterion

    return DomeCriterion(
        matcher=HungarianMatcher({"cost_class": 2, "cost_bbox": 5, "cost_giou": 2}, use_focal_loss=True),
        weight_dict={"loss_vfl": 1, "loss_bbox": 5, "loss_giou": 2, "loss_fgl": 0.15, "loss_ddf": 1.5},
        losses=["vfl", "boxes", "local"],
        alpha=0.75,
        num_classes=num_classes,
        defe_reg_loss_weight=0,
    )
