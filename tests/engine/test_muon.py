import pytest
import torch

from dome_detr_d2.solver.muon import Muon, orthogonalize


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_orthogonalizing_keeps_the_directions_and_levels_their_sizes(shape, device):
    matrices = torch.randn(3, *shape) * torch.logspace(-1, 0, shape[1]) * 1e-4
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices.to(device)).cpu() @ right.mT
    sizes = core.diagonal(dim1=1, dim2=2)
    assert 0.6 < sizes.min() < sizes.max() < 1.25
    torch.testing.assert_close(core, sizes.diag_embed(), atol=1e-3, rtol=0)


def test_matrices_follow_pytorchs_muon_and_the_rest_adamw(device):
    shapes = [(6, 4, 3, 3), (6, 36), (6, 1, 3, 3), (6,)]
    ours = [torch.nn.Parameter(torch.zeros(shape).normal_(std=0.01).to(device)) for shape in shapes]
    others = [torch.nn.Parameter(x.detach().clone().reshape(6, -1)) for x in ours]
    optimizers = [
        Muon([{"params": ours}], lr=0.01, matrix_gain=3, weight_decay=0.5),
        torch.optim.Muon(others[:2], lr=0.03, momentum=0.9, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others[2:], lr=0.01, weight_decay=0.5),
    ]
    for _ in range(3):
        for own, other in zip(ours, others, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.reshape(6, -1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for own, other in zip(ours, others, strict=True):
        assert (own.reshape(6, -1) - other).norm() < 0.03 * other.norm()  # PyTorch's rounds to bfloat16.
