"""Fuses BatchNorm and other constants into the convolutions of a trained model, for inference."""

import torch
from detectron2.layers import Conv2d
from timm.models import hgnet
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from ..modeling import DeFE, DomeDETR, HybridEncoder, Neck, TopDownFusion
from ..modeling.layers import MLP, Residual
from ..modeling.neck.hybrid_encoder import RepVGGBlock

_P2_READERS: dict[type, str] = {HybridEncoder: "top_down.2.entry", TopDownFusion: "entry"}


class _Affine(nn.Module):
    """HGNetv2's scalar scale and shift, in one pass. The shift cannot fold: the next convolution pads with zeros."""

    def __init__(self, learnt: hgnet.LearnableAffineBlock) -> None:
        super().__init__()
        self.scale, self.bias = learnt.scale.item(), learnt.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.bias, x, alpha=self.scale)


@torch.no_grad()
def fold(model: DomeDETR) -> DomeDETR:
    """Changes `model` in place. It gives the same outputs, up to rounding, and can no longer be trained or saved."""
    for module in list(model.modules()):
        if isinstance(module, Conv2d) and type(module.norm) is nn.BatchNorm2d:
            _fuse_conv_bn(module, module.norm)
            module.norm = None
            _work_in_place(module.activation)
        elif type(module) is hgnet.ConvBNAct and type(module.bn) is nn.BatchNorm2d:
            _fuse_conv_bn(module.conv, module.bn)
            module.bn = nn.Identity()  # type: ignore[assignment]
            _work_in_place(module.act)
            if isinstance(module.lab, hgnet.LearnableAffineBlock):
                module.lab = _Affine(module.lab)  # type: ignore[assignment]
        elif type(module) is MLP:
            _work_in_place(module.activation)

    for module in list(model.modules()):
        if isinstance(module, nn.Sequential):
            for name, block in module.named_children():
                if type(block) is RepVGGBlock:
                    setattr(module, name, _reparameterize(block))
                elif type(block) is Residual and block.conv.norm is None:
                    setattr(module, name, _with_its_shortcut(block.conv))
    neck = model.neck  # A user's own parts may read P2 in any way.
    if type(neck) is Neck and type(neck.fusion) in _P2_READERS and type(neck.defe) in (DeFE, type(None)):
        _fold_p2_projection(model)
    return model.eval().requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fuse_conv_bn(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )


def _work_in_place(activation: object) -> None:
    """Call it only if nothing else reads the activation's input, as a shortcut does in some backbones."""
    if isinstance(activation, nn.ReLU | nn.SiLU):
        activation.inplace = True


def _fold_p2_projection(model: DomeDETR) -> None:
    """Fuses P2's input projection into the 1x1 convolutions that read P2, so that the largest map is never made."""
    projection = model.projections[0]
    weight, bias = (projection.get_parameter(name) for name in ("weight", "bias"))
    readers = [model.neck.fusion.get_submodule(_P2_READERS[type(model.neck.fusion)])]
    if model.neck.defe is not None:
        readers.append(model.neck.defe.entry)  # Its average pooling commutes with the projection.
    for conv in readers:
        whole = conv.get_parameter("weight")
        others, of_p2 = whole[:, : -len(weight)], whole[:, -len(weight) :].flatten(1)  # P2's channels come last.
        conv.bias = nn.Parameter(conv.get_parameter("bias") + of_p2 @ bias)
        conv.weight = nn.Parameter(torch.cat([others, torch.tensordot(of_p2, weight, dims=1)], dim=1))
    model.projections[0] = nn.Identity()


def _reparameterize(block: RepVGGBlock) -> Conv2d:
    """RepVGG's re-parameterisation: adds the 1x1 kernel to the centre of the 3x3 kernel."""
    conv = block.wide
    conv.weight += F.pad(block.narrow.weight, (1, 1, 1, 1))
    conv.bias += block.narrow.bias
    conv.activation = nn.SiLU(inplace=True)
    return conv


def _with_its_shortcut(conv: Conv2d) -> Conv2d:
    conv.weight[..., 1, 1] += torch.eye(len(conv.weight), device=conv.weight.device)
    conv.activation = nn.ReLU(inplace=True)
    return conv
