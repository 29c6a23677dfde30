import pytest
import torch

from dome_detr_d2.modeling import MWAS, DeFE, WindowSelector
from dome_detr_d2.modeling.density_targets import peak_target
from dome_detr_d2.modeling.layers import sine_position_embedding
from dome_detr_d2.modeling.structures import Windows


def active_windows(peaks, spread=False):
    """`peaks` are the densities of a row of 32 px windows."""
    density = torch.zeros(1, 32, 32 * len(peaks))
    density[0, 5, 5::32] = torch.tensor(peaks)
    return WindowSelector(size=4, threshold=0.05, step=0.01, spread=spread)(density).active[0, 0].tolist()


@pytest.mark.parametrize(
    ("peaks", "expected"),
    [
        ([1.0, 0.06, 0.04], [True, True, False]),
        ([0.025, 0.021, 0.019], [True, True, False]),  # The threshold falls to 0.02.
        ([0.0, 0.004, 0.002], [False, True, True]),  # It stops at zero.
        ([0.0, 0.0, 0.0], [True, False, False]),
    ],
)
def test_the_threshold_falls_until_a_window_is_active(peaks, expected):
    assert active_windows(peaks) == expected


def test_spreading_activates_the_neighbours():
    assert active_windows([0.0, 0.0, 1.0, 0.0, 0.0]) == [False, False, True, False, False]
    assert active_windows([0.0, 0.0, 1.0, 0.0, 0.0], spread=True) == [False, True, True, True, False]


@torch.no_grad()
def test_an_absolute_map_can_be_empty():
    peaks = [
        DeFE(embed_dim=8, absolute=absolute)(torch.zeros(1, 8, 8, 8), (32, 32)).max() for absolute in (False, True)
    ]
    assert peaks[0] == 1
    assert peaks[1] < 0.2


def test_the_absolute_target_peaks_at_one_for_any_size():
    target = peak_target(torch.tensor([[8.0, 8, 13, 13], [100, 20, 201, 71]]), (90, 240))
    assert [target[10, 10].item(), target[45, 150].item()] == pytest.approx([1, 1], abs=1e-3)
    assert target[45, 180].item() == pytest.approx(torch.e ** (-0.5 * (30 / 30.3) ** 2), abs=1e-3)
    assert not peak_target(torch.zeros(0, 4), (9, 7)).any()


@torch.no_grad()
def test_mwas_equals_a_loop_over_whole_and_partial_windows(device):
    mwas, p3 = MWAS(embed_dim=8, heads=2, feedforward=16), torch.randn(2, 8, 5, 7)
    active = torch.tensor([[[1, 0, 1], [0, 1, 1]], [[0, 0, 0], [0, 0, 1]]]).bool()

    expected = p3.clone()
    for image, features in enumerate(p3):
        cells = [(r, c) for r in range(5) for c in range(7) if active[image, r // 3, c // 3]]
        x = {(r, c): features[:, r, c] for r, c in cells}
        position = {
            (r, c): sine_position_embedding(torch.tensor(r), torch.tensor(c), 8)
            + mwas.position_embedding(torch.tensor([c % 3, r % 3]) / 2)
            for r, c in cells
        }
        for key in (lambda r, c: (r // 3, c // 3), lambda r, c: (r % 3, c % 3)):
            for value in {key(*cell) for cell in cells}:
                group = [cell for cell in cells if key(*cell) == value]
                inputs = (torch.stack([source[cell] for cell in group])[None] for source in (x, position))
                x.update(zip(group, mwas.encoder(*inputs)[0], strict=True))
        for r, c in cells:
            expected[image, :, r, c] += x[r, c]

    mwas, p3, active = (x.to(device) for x in (mwas, p3, active))
    torch.testing.assert_close(mwas(p3, Windows(active.float(), active, tokens=3)).cpu(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mwas_keeps_less_of_a_large_input_and_gives_the_same_gradients(monkeypatch, dtype, device):
    module = MWAS(embed_dim=16, heads=2, feedforward=64).to(device)
    p3, active = torch.randn(2, 16, 8, 8).to(device).requires_grad_(), torch.rand(2, 2, 2).to(device) < 0.8

    def step():
        kept = []
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes) or x, lambda x: x)
        with hooks, torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = module(p3, Windows(active.float(), active, tokens=4)).square().sum()
        return sum(kept), torch.autograd.grad(loss, [p3, *module.parameters()])

    kept, expected = step()
    monkeypatch.setattr("dome_detr_d2.modeling.neck.mwas._CHECKPOINT_ABOVE", 100)
    fewer, gradients = step()
    assert fewer < kept / 2
    rounding = 0 if device == "cpu" else {torch.float32: 1e-4, torch.bfloat16: 0.02}[dtype]  # A GPU sums in any order.
    largest = max(x.abs().max().item() for x in expected)
    torch.testing.assert_close(gradients, expected, rtol=0, atol=rounding * largest)
