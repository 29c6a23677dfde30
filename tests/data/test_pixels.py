"""Levels, masks, pages and rotations, in Pillow's path and in rasterio's."""

import io
import pickle

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image, PngImagePlugin, TiffImagePlugin
from rasterio.enums import ColorInterp

from dome_detr_d2 import UserError
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.io.bands import AS_IT_IS, BandSelection, measure_levels
from dome_detr_d2.io.images import open_image, read_image, read_size, sample_deep_values

from ..helpers import write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SCENE = make_scene(3, 160, 200).image
DEEP = 7000 + 8 * SCENE.astype(np.uint16)


def save(path, values):
    """A .tif is a GeoTIFF for rasterio. Anything else is for Pillow."""
    if path.suffix == ".tif":
        write_geotiff(path, values, **({"photometric": "RGB", "alpha": "YES"} if values.shape[2] == 4 else {}))
    else:
        assert cv2.imwrite(str(path), values[..., [2, 1, 0, 3][: values.shape[2]]])
    return path


def levels_of(*paths):
    return measure_levels([sample_deep_values(path, AS_IT_IS) for path in paths])


def missing(path, band_selection=AS_IT_IS):
    return np.ma.getmaskarray(open_image(path, band_selection)[:, :])[..., 0]


@pytest.fixture
def without_rasterio(monkeypatch):
    monkeypatch.setattr("dome_detr_d2.io.images.find_spec", lambda name: None)


def collar(value, width, dtype=np.uint16):
    return np.pad(DEEP.astype(dtype), [(0, 0), (0, width), (0, 0)], constant_values=value)


def changed(part, value):
    (values := DEEP.copy())[part] = value
    return values


SPOILT = {
    "zeros around it": collar(0, 900),
    "a thin collar": collar(0, 3),
    "a bright fill": collar(65535, 60),
    "two fills": np.hstack([collar(65535, 60), np.full((160, 40, 3), 30000, np.uint16)]),
    "a fill blended in by resampling": cv2.resize(collar(0, 90), None, fx=1.7, fy=1.7),
    "saturated pixels": changed(np.s_[::20, ::20], 65535),
    "a saturated spot": changed(np.s_[50:55, 50:56], 16383),
    "saturation in one band": changed(np.s_[50:55, 50:56, 1], 65535),
    "hot pixels": changed(np.s_[::20, 7], np.arange(30000, 62000, 4000)[:, None]),
    "a dead line": changed(np.s_[77], np.arange(200)[:, None]),
}


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("fault", SPOILT)
def test_levels_are_the_scenes_own(tmp_path, fault, suffix):
    path = save(tmp_path / f"a{suffix}", SPOILT[fault])
    assert levels_of(path) == pytest.approx(np.quantile(DEEP, [1e-4, 1 - 1e-4]), abs=120)  # Of a range of 2,000.
    assert np.ptp(read_image(path)[5:45, 10:45]) > 0.9 * np.ptp(SCENE[5:25, 10:25])


@pytest.mark.parametrize("fill", [-9999, np.finfo(np.float32).min, 1e20, np.nan, np.inf])
def test_fills_in_floating_point(tmp_path, fill):
    values = collar(fill, 1200, np.float32)
    Image.fromarray(values[..., 0]).save(tmp_path / "plain.tiff")
    for path, scene in (save(tmp_path / "a.tif", values), DEEP), (tmp_path / "plain.tiff", DEEP[..., 0]):
        assert levels_of(path) == pytest.approx(np.quantile(scene, [1e-4, 1 - 1e-4]), abs=60)


def test_empty_tiles_of_a_training_set_do_not_count(tmp_path):
    tiles = [save(tmp_path / f"{value}.tif", np.full_like(DEEP, value)) for value in (0, 1, 65535)]
    assert levels_of(*tiles, save(tmp_path / "a.tif", DEEP)) == pytest.approx(np.quantile(DEEP, [1e-4, 1 - 1e-4]))


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_tiny_objects_far_brighter_than_the_ground_keep_their_shades(tmp_path, suffix):
    values = changed(np.s_[20:23, 20:23], np.linspace(30000, 50000, 9).reshape(3, 3, 1))
    rendered = read_image(save(tmp_path / f"a{suffix}", values))
    assert len(np.unique(rendered[20:23, 20:23])) >= 6


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_true_alpha_band_hides_and_sets_no_levels(tmp_path, suffix, dtype):
    values = np.dstack([SCENE if dtype == np.uint8 else DEEP, np.full((160, 200), np.iinfo(dtype).max, dtype)])
    values[:, 150:, :3] //= 4  # What lies under a mask need not be blank.
    values[:, 150:, 3], values[:, 147:150, 3] = 0, 128
    path = save(tmp_path / f"a{suffix}", values)
    np.testing.assert_array_equal(missing(path), values[..., 3] == 0)
    np.testing.assert_array_equal(read_image(path)[:, :150], read_image(save(tmp_path / "b.png", values[:, :150, :3])))
    assert not read_image(path)[:, 150:].any()
    assert not missing(path, BandSelection(bands=[4, 1, 2])).any()


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("darkness", [100, 254, 255])
def test_near_infrared_marked_as_alpha_hides_nothing(tmp_path, suffix, darkness):
    infrared = (np.arange(160 * 200).reshape(160, 200) % 256 - darkness).clip(0).astype(np.uint8)
    path = save(tmp_path / f"a{suffix}", np.dstack([SCENE, infrared]))
    np.testing.assert_array_equal(read_image(path), SCENE)
    assert not missing(path).any()


@pytest.mark.parametrize("count", [2, 3, 6])
def test_an_alpha_band_is_a_mask_and_no_colour_among_any_number_of_bands(tmp_path, count):
    values = np.dstack([DEEP[..., 0]] * (count - 1) + [np.full((160, 200), 65535, np.uint16)])
    values[:, 150:] = 0
    write_geotiff(path := tmp_path / "a.tif", values)
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp.gray, *[ColorInterp.undefined] * (count - 2), ColorInterp.alpha]
    assert levels_of(path) == pytest.approx(np.quantile(DEEP[:, :150, 0], [1e-4, 1 - 1e-4]), abs=30)
    np.testing.assert_array_equal(missing(path), values[..., -1] == 0)


@pytest.mark.parametrize("place", ["inside", "msk", "aux.xml"])
def test_no_data_that_is_declared_inside_or_beside_a_raster(tmp_path, place):
    (values := SCENE.copy())[:, 150:] = 7
    write_geotiff(path := tmp_path / "a.tif", values)
    if place == "aux.xml":
        bands = "".join(f'<PAMRasterBand band="{i}"><NoDataValue>7</NoDataValue></PAMRasterBand>' for i in (1, 2, 3))
        (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    else:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=place == "inside"), rasterio.open(path, "r+") as file:
            file.write_mask((values != 7).any(2))
    (raster := open_image(path))[:, :]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(raster))[:, :].mask[..., 0], (values == 7).all(2))


def write_pages(path, *pages):
    """Each page is its pixels and its NewSubfileType."""
    with TiffImagePlugin.AppendingTiffWriter(path, new=True) as file:
        for pixels, kind in pages:
            Image.fromarray(pixels).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    return path


@pytest.mark.parametrize("has_world_file", [False, True])
@pytest.mark.parametrize("thumbnail", [(SCENE[::2, ::2], 1), (SCENE[::8, ::8], 0)])
def test_a_tiffs_thumbnail_is_passed_over_wherever_it_stands(tmp_path, thumbnail, has_world_file):
    if has_world_file:
        (tmp_path / "a #1?.tfw").write_text("1 0 0 -1 0 0")
    for pages in [thumbnail, (SCENE, 0)], [(SCENE, 0), thumbnail]:
        path = write_pages(tmp_path / "a #1?.tif", *pages)
        np.testing.assert_array_equal(read_image(path), SCENE)
        assert read_size(path) == (160, 200)


@pytest.mark.parametrize("options", [{}, {"bigtiff": "YES"}, {"bigtiff": "YES", "endianness": "BIG"}])
def test_overviews_are_no_further_images(tmp_path, options):
    write_geotiff(path := tmp_path / "a.tif", np.dstack([SCENE, SCENE]), **options)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2, 4])
    np.testing.assert_array_equal(read_image(path), SCENE)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_several_images_in_one_file_are_refused(tmp_path, suffix):
    Image.fromarray(SCENE).save(path := tmp_path / f"a{suffix}", append_images=[Image.fromarray(~SCENE)], save_all=True)
    for read in read_size, read_image:
        with pytest.raises(UserError, match=f"a{suffix} holds (2 images|several frames)"):
            read(path)


def xmp(spelling):
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description {spelling}</x:xmpmeta>'.encode()


XMP = ['tiff:Orientation="6"/>', "tiff:Orientation='6'/>", "><tiff:Orientation>6</tiff:Orientation></rdf:Description>"]


@pytest.mark.parametrize("spelling", XMP)
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_a_rotation_in_xmp_alone(tmp_path, suffix, spelling):
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", xmp(spelling).decode())
    options = {".png": {"pnginfo": text}, ".tif": {"tiffinfo": {700: xmp(spelling)}}}.get(
        suffix, {"xmp": xmp(spelling)}
    )
    Image.fromarray(SCENE).save(path := tmp_path / f"a{suffix}", **options)
    Image.fromarray(SCENE).save(plain := tmp_path / f"b{suffix}")
    np.testing.assert_array_equal(read_image(path), np.rot90(read_image(plain), -1))
    assert read_size(path) == (200, 160)


@pytest.mark.parametrize("values", [SCENE, DEEP])
def test_a_rotation_after_a_pngs_pixels(tmp_path, values):
    plain = save(tmp_path / "plain.png", values)
    PngImagePlugin.putchunk(chunk := io.BytesIO(), b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp(XMP[0]))
    (path := tmp_path / "a.png").write_bytes(plain.read_bytes()[:-12] + chunk.getvalue() + plain.read_bytes()[-12:])
    np.testing.assert_allclose(read_image(path), np.rot90(read_image(plain), -1), atol=1)
    assert read_size(path) == (200, 160)


@pytest.mark.parametrize("has_rasterio", [True, False])
def test_a_rotation_of_a_deep_colour_tiff(tmp_path, request, has_rasterio):
    if not has_rasterio:
        request.getfixturevalue("without_rasterio")
    write_geotiff(path := tmp_path / "a.tif", DEEP, crs=None, photometric="RGB")
    with rasterio.open(path, "r+") as file:
        file.update_tags(ns="xml:XMP", **{"<a tiff:Orientation": '"6"/>'})  # rasterio joins them with "=".
    np.testing.assert_array_equal(read_image(path, BandSelection(levels=[7000, 9040])), np.rot90(SCENE, -1))
    assert read_size(path) == (200, 160)


@pytest.mark.parametrize("has_rasterio", [True, False])
@pytest.mark.parametrize("values", [SCENE, DEEP])
def test_jpeg_2000_and_netpbm_keep_their_depth(tmp_path, request, values, has_rasterio):
    if not has_rasterio:
        request.getfixturevalue("without_rasterio")
    lossless = {"reversible": "YES", "quality": 100, "dtype": values.dtype}
    with rasterio.open(tmp_path / "a.jp2", "w", "JP2OpenJPEG", 200, 160, 3, **lossless) as file:
        file.colorinterp = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
        file.write(values.transpose(2, 0, 1))
    for path in tmp_path / "a.jp2", save(tmp_path / "a.ppm", values):
        np.testing.assert_array_equal(read_image(path, BandSelection(levels=[7000, 9040])), SCENE)


def test_gdal_follows_no_reference_to_another_file(tmp_path):
    write_geotiff(other := tmp_path / "other.tif", np.full((80, 100, 3), 9, np.uint8))
    source = f"<SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource>"
    bands = "".join(f'<VRTRasterBand dataType="Byte" band="{i}">{source}</VRTRasterBand>' for i in (1, 2, 3))
    reference = f'<VRTDataset rasterXSize="100" rasterYSize="80">{bands}</VRTDataset>'
    write_geotiff(path := tmp_path / "a.tif", np.full_like(SCENE, 200))
    (tmp_path / "a.tif.ovr").write_text(reference)
    assert (open_image(path).overview(2) == 200).all()

    for name in "b.jp2", "a.tif.msk":
        (tmp_path / name).write_text(reference)
        with pytest.raises(UserError, match=name):
            read_image(tmp_path / name.removesuffix(".msk"))
    with rasterio.open(other, "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(path))
    with pytest.raises(UserError, match="follow no references"):
        open_image(other)


@pytest.mark.parametrize("rows_read", [203, 100])
def test_an_overview_that_is_kept_from_strips_is_gdals_and_needs_no_second_read(tmp_path, monkeypatch, rows_read):
    write_geotiff(path := tmp_path / "a.tif", make_scene(0, 203, 310).image)
    raster, expected = open_image(path), open_image(path).overview(4)
    raster.keep_overview(4)
    for top in range(0, rows_read, 50):
        raster[top : top + 60, :]
    if rows_read == 203:
        monkeypatch.setattr("dome_detr_d2.io.rasters._read", None)
    np.testing.assert_array_equal(raster.overview(4), expected)
