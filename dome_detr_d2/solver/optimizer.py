"""AdamW's parameter groups, and the warm-up of its rate."""

from collections import defaultdict
from typing import Any

from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import ParamScheduler
from torch import nn

_NORMS = (nn.BatchNorm2d, nn.SyncBatchNorm, nn.LayerNorm, nn.GroupNorm)


def parameter_groups(model: nn.Module, *, backbone_lr: float) -> list[dict[str, Any]]:
    """The backbone has its own rate. Norms have no weight decay, nor have biases outside the backbone."""
    groups = defaultdict(list)
    for path, module in model.named_modules():
        in_backbone = path.startswith("backbone.")
        for name, parameter in module.named_parameters(recurse=False):
            decays = not isinstance(module, _NORMS) and (in_backbone or name != "bias")
            groups[in_backbone, decays].append(parameter)
    return [
        {"params": parameters}
        | ({"lr": backbone_lr} if in_backbone else {})
        | ({} if decays else {"weight_decay": 0.0})
        for (in_backbone, decays), parameters in sorted(groups.items())
    ]


def with_warmup(*, scheduler: ParamScheduler, warmup_iters: int, max_iter: int) -> ParamScheduler:
    """A linear warm-up of `warmup_iters` steps, or of a quarter of a run that is too short for them."""
    if warmup_iters == 0:
        return scheduler
    return WarmupParamScheduler(scheduler, 1 / warmup_iters, warmup_length=min(warmup_iters / max_iter, 0.25))
