"""Skipping, mosaics and regions, with a network and a density pass that return the truth."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from dome_detr_d2.io.images import open_image
from dome_detr_d2.modeling import DensityPass
from dome_detr_d2.modeling.structures import STRIDES, Pyramid, Windows
from dome_detr_d2.modeling.tiling.detector import TiledDetector
from dome_detr_d2.modeling.tiling.packing import Mosaic
from dome_detr_d2.modeling.tiling.planning import Planner, Scanner
from dome_detr_d2.modeling.tiling.regions import cut_pyramid

from ..helpers import write_geotiff
from .test_detector import CROPS, Oracle, found_boxes, grid, painted

REGIONS = replace(CROPS, size=128, tile=128, region_tiles=3)


def true_density(pixels):
    padded = np.pad(pixels[..., 0] > 1, [(0, -side % 8) for side in pixels.shape[:2]])
    density = padded.reshape(len(padded) // 8, 8, -1, 8).any((1, 3)).astype(np.float32)
    return np.stack([density, 0 * density])


SCANNER = Scanner(true_density, 0.5)


class RegionOracle(Oracle):
    """A mosaic may show an object twice, so each connected piece is one."""

    pixels = 0

    def __call__(self, tiles):
        pieces = np.ones(tiles.shape, int)
        for own, tile in zip(pieces, tiles[..., 0], strict=True):
            for value in np.unique(tile[tile > 1]):
                own[tile == value, 0] = own.max() + ndimage.label(tile == value)[0][tile == value]
        return super().__call__(pieces)

    def in_regions(self, regions, places, size):
        self.pixels += regions[..., 0].size
        return self(np.stack([regions[i, y : y + size[0], x : x + size[1]] for i, x, y in places]))


@st.composite
def scattered(draw):
    """An image's size, and up to 30 boxes in it that do not overlap."""
    height, width = draw(st.integers(60, 900)), draw(st.integers(60, 900))
    cells = draw(st.sets(st.tuples(st.integers(0, width // 30 - 1), st.integers(0, height // 30 - 1)), max_size=30))
    sides = st.integers(2, 30)
    return (height, width), [[30 * x, 30 * y, 30 * x + draw(sides), 30 * y + draw(sides)] for x, y in sorted(cells)]


@pytest.mark.parametrize(("settings", "scanner"), [(CROPS, SCANNER), (REGIONS, None), (REGIONS, SCANNER)])
@given(scattered())
def test_every_object_comes_out_once_and_exactly(settings, scanner, scene):
    size, truth = scene
    (output,) = TiledDetector(RegionOracle(scanner=scanner), settings)([painted(truth, size)])
    assert found_boxes(output) == sorted(truth)


def test_a_few_objects_in_a_large_image_share_one_tile_and_an_empty_image_needs_none():
    truth = [[0, 0, 8, 8], [1020, 500, 1030, 510], [2490, 1190, 2500, 1200]]
    detector, shares = TiledDetector(oracle := Oracle(scanner=SCANNER), CROPS), []
    detector.on_progress = shares.append
    some, none = detector([painted(truth, (1200, 2500)), painted([], (1200, 2500))])
    assert (found_boxes(some), oracle.tiles, sum(shares)) == (truth, 1, 2)
    assert (len(none["instances"]), none["num_queries"], none["num_windows"], len(none["looked_at"])) == (0, 0, 0, 0)
    assert (some["looked_at"][:, 2:] - some["looked_at"][:, :2]).prod(1).sum() < 0.001


@given(scattered())
def test_patches_move_by_whole_cells(scene):
    size, truth = scene
    image = painted(truth, [8 * -(-side // 8) for side in size])
    layout = Planner(replace(CROPS, size=160, tile=160), 400)(image.shape, SCANNER(image)[0], 0.5)
    if isinstance(layout, Mosaic):
        inside = (layout.tiles[:, 2:] - layout.tiles[:, :2] < 160).all(1)
        assert not ((layout.tiles[:, :2] - layout.origins)[inside] % 8).any()


def test_an_object_and_a_crowd_that_are_larger_than_a_tile_come_out_whole():
    truth = [[400, 30, 750, 160], *grid(300, 12, 14)]
    (output,) = TiledDetector(oracle := Oracle(scanner=SCANNER), CROPS)([painted(truth, (900, 900))])
    assert found_boxes(output) == sorted(truth)
    assert oracle.tiles < 25  # The whole grid has 144.


def test_a_crowded_image_runs_in_regions_that_hardly_overlap():
    truth = grid(0, 14, 44)
    (output,) = TiledDetector(oracle := RegionOracle(scanner=SCANNER), REGIONS)([painted(truth, (616, 616))])
    assert found_boxes(output) == sorted(truth)
    assert 616**2 < oracle.pixels < 0.75 * oracle.tiles * 128**2


def test_results_do_not_wait_for_a_batch_that_empty_images_never_fill():
    taken = []

    def frames():
        while True:
            taken.append(painted([] if taken else [[5, 5, 9, 9]], (400, 400)))
            yield taken[-1]

    assert found_boxes(next(TiledDetector(Oracle(scanner=SCANNER), CROPS)(frames()))) == [[5, 5, 9, 9]]
    assert len(taken) < 10


def test_a_density_that_is_not_a_number_is_looked_at():
    broken = Scanner(lambda pixels: true_density(pixels) * np.nan, 0.5)
    (output,) = TiledDetector(Oracle(scanner=broken), CROPS)([painted([[150, 150, 160, 160]], (300, 300))])
    assert found_boxes(output) == [[150, 150, 160, 160]]


@pytest.mark.parametrize(("settings", "scanner"), [(CROPS, SCANNER), (REGIONS, None)])
def test_a_raster_gives_what_its_pixels_give_and_nothing_in_its_no_data(tmp_path, settings, scanner):
    truth = [[10, 1015, 30, 1035], *grid(200, 3, 14)]
    image = painted(truth, (1100, 500))
    image[:40, 400:] = 255
    write_geotiff(tmp_path / "a.tif", image, nodata=255)
    (output,) = TiledDetector(RegionOracle(scanner=scanner), settings)([open_image(tmp_path / "a.tif")])
    assert found_boxes(output) == sorted(truth)


@torch.no_grad()
def test_the_map_of_a_large_image_has_no_seams():
    network = DensityPass(channels=8, sizes=True).double()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)  # So that far pixels count.
    image = np.random.default_rng(0).integers(0, 256, (1100, 2077, 3), np.uint8)

    def density(pixels):
        return network.eval()(torch.from_numpy(pixels).permute(2, 0, 1)[None].double())[0].numpy()

    np.testing.assert_allclose(Scanner(density, 0.5)(image), density(image), atol=1e-5)


def test_a_tiles_pyramid_is_that_part_of_its_regions():
    levels = [torch.rand(2, 3, 128 // stride, 192 // stride) for stride in STRIDES]
    windows = Windows(torch.rand(2, 4, 6), torch.rand(2, 4, 6) > 0.5, tokens=4)
    whole = Pyramid(levels, (128, 192), torch.rand(2, 128, 192), windows)
    cut = cut_pyramid(whole, torch.tensor([[0, 0, 0], [1, 96, 32]]), (64, 96))
    for own, level, stride in zip(cut.levels, levels, STRIDES, strict=True):
        assert torch.equal(own[1], level[1, :, 32 // stride : 96 // stride, 96 // stride :])
    assert torch.equal(cut.density[0], whole.density[0, :64, :96])
    assert torch.equal(cut.windows.active[1], windows.active[1, 1:3, 3:])


@pytest.mark.parametrize("tokens", [2, 5, 10])
def test_a_box_lies_in_the_same_window_in_its_tile_as_in_its_region(tokens):
    density = torch.rand(1, *[-(-192 // (8 * tokens))] * 2)
    levels = [torch.rand(1, 1, 192 // stride, 192 // stride) for stride in STRIDES]
    whole = Pyramid(levels, (192, 192), None, Windows(density, density > 0.5, tokens))
    cut, centres = cut_pyramid(whole, torch.tensor([[0, 96, 32]]), (96, 96)).windows, 96 * torch.rand(1, 50, 2)
    expected = whole.windows.index_at((centres + torch.tensor([96, 32])) / 192, (192, 192))
    assert torch.equal(cut.density.flatten()[cut.index_at(centres / 96, (96, 96))], density.flatten()[expected])


def test_a_narrow_image_is_not_padded_to_a_large_mosaic():
    density = SCANNER(painted([[5, 5, 9, 9]], (300, 2100)))[0]
    assert Planner(replace(CROPS, tile=2000), 400)((300, 2100), density, 0.5).tiles[:, 2].tolist() == [2000, 2100]
