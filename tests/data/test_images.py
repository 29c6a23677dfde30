import numpy as np
import pytest
from PIL import Image

from dome_detr_d2 import UserError
from dome_detr_d2.data.images import read_image, read_size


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


def test_16_bits_are_refused_and_not_clipped(tmp_path):
    Image.fromarray(np.full((4, 4), 4000, np.uint16)).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="more than 8 bits"):
        read_image(tmp_path / "a.png")


def test_a_cut_off_file_is_named(tmp_path):
    Image.effect_noise((99, 99), 50).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match=r"a\.jpg"):
        read_image(path)
