import cv2
import numpy as np
import pytest
from PIL import Image

from dome_detr_d2 import UserError
from dome_detr_d2.io.bands import BandSelection
from dome_detr_d2.io.images import check_whole, open_image, read_image, read_size

from ..helpers import write_geotiff


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "RGB"])
def test_every_mode_gives_rgb(tmp_path, mode):
    Image.new("RGB", (5, 3), (102, 102, 102)).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.full((3, 5, 3), 102))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_exif_rotation_is_applied(tmp_path, suffix, mode):
    pixels = np.zeros((16, 48, 3), np.uint8)
    pixels[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to show.
    Image.fromarray(pixels).convert(mode).save(path := tmp_path / f"a{suffix}", exif=exif)
    image = read_image(path)
    assert image.shape[:2] == read_size(path) == (48, 16)
    assert image[:12].min() > 200


RAMP = np.arange(3 * 40 * 50, dtype=np.uint16).reshape(40, 50, 3)
DEEP_WRITERS = {
    "a.png": lambda path, values: cv2.imwrite(str(path), values[..., ::-1]),
    "a.tif": lambda path, values: cv2.imwrite(str(path), values[..., ::-1]),
    "geo.tif": write_geotiff,
    "float.tif": lambda path, values: write_geotiff(path, values.astype(np.float32), crs=None),
}


@pytest.mark.parametrize("name", DEEP_WRITERS)
@pytest.mark.parametrize("bands", [1, 3])
def test_deep_images_are_stretched_and_not_clipped(tmp_path, name, bands):
    values = RAMP[..., :bands]
    DEEP_WRITERS[name](path := tmp_path / name, values)
    expected = np.broadcast_to(values, RAMP.shape)
    np.testing.assert_allclose(read_image(path, BandSelection(levels=[0, 25500])), expected / 100, atol=0.51)
    np.testing.assert_allclose(read_image(path), expected * (255 / 6000), atol=0.7)


def test_without_rasterio_ordinary_tiffs_are_read_and_others_say_what_is_missing(tmp_path, monkeypatch):
    write_geotiff(tmp_path / "geo.tif", (RAMP // 30).astype(np.uint8))
    write_geotiff(tmp_path / "deep.tif", RAMP, photometric="RGB")
    write_geotiff(tmp_path / "many.tif", np.dstack([RAMP, RAMP]))
    monkeypatch.setattr("dome_detr_d2.io.images.find_spec", lambda name: None)
    np.testing.assert_array_equal(read_image(tmp_path / "geo.tif"), RAMP // 30)
    np.testing.assert_allclose(
        read_image(tmp_path / "deep.tif", BandSelection(levels=[0, 25500])), RAMP / 100, atol=0.51
    )
    with pytest.raises(UserError, match="needs rasterio"):
        read_image(tmp_path / "many.tif")


def test_a_rasters_windows_share_one_stretch_and_the_chosen_bands(tmp_path):
    write_geotiff(path := tmp_path / "a.tif", np.dstack([RAMP // 2, RAMP]))
    raster = open_image(path, BandSelection(bands=[6, 5, 4]))
    np.testing.assert_allclose(raster[30:, 5:20], RAMP[30:, 5:20, ::-1] * (255 / 6000), atol=0.7)
    with pytest.raises(UserError, match="has 6 bands"):
        open_image(path, BandSelection(bands=[7]))


def test_the_pixel_limit_is_above_200_million_and_goes_by_the_header(tmp_path):
    def header_only(side):
        Image.new("1", (1, 1)).save(path := tmp_path / "a.bmp")
        path.write_bytes((data := path.read_bytes())[:18] + side.to_bytes(4, "little") * 2 + data[26:])
        return path

    limit = Image.MAX_IMAGE_PIXELS
    assert read_size(header_only(17_000)) == (17_000, 17_000)
    with pytest.raises(UserError, match="324 megapixels, and at most 300"):
        read_image(header_only(18_000))
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_cut_off_file_is_named(tmp_path):
    Image.effect_noise((99, 99), 50).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match=r"a\.jpg"):
        check_whole(path)
