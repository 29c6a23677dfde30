import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.crs import CRS

from dome_detr_d2 import UserError
from dome_detr_d2.io.geojson import write_geojson
from dome_detr_d2.io.georeference import read_georeference, require_georeference
from dome_detr_d2.io.images import read_image
from dome_detr_d2.structures.detections import Detections

from ..helpers import read_json, write_geotiff

WORLD = "0.5\n0.125\n0.25\n-0.5\n10.375\n49.8125\n"  # The outer corner is at 10 E, 50 N.
POINTS, PLACES = np.array([[0, 0], [4, 0], [0, 4]]), [[10, 50], [12, 50.5], [11, 48]]
WGS84 = CRS.from_epsg(4326).to_wkt(version="WKT1_ESRI")


def write_files(folder, image="a.jpg", **texts):
    Image.new("RGB", (6, 4)).save(folder / image)
    for suffix, text in texts.items():
        (folder / image).with_suffix(f".{suffix}").write_text(text)
    return folder / image


@pytest.mark.parametrize(
    ("image", "world"),
    [("jpg", "jgw"), ("JPG", "JGW"), ("jpeg", "jgw"), ("jfif", "jgw"), ("jpg", "jpgw"), ("png", "pgw"), ("png", "wld"),
     ("tif", "tfw"), ("tiff", "tfw"), ("tif", "tifw"), ("jp2", "j2w"), ("bmp", "bpw"), ("webp", "webp.wld")],
)  # fmt: skip
def test_world_files_of_every_name(tmp_path, image, world):
    path = write_files(tmp_path, f"a.{image}", prj=WGS84, **{world: WORLD})
    np.testing.assert_allclose(read_georeference(path).to_wgs84(POINTS), PLACES)


@pytest.mark.parametrize(
    "texts",
    [
        {"jgw": "\ufeff" + WORLD.replace(".", ",").replace("\n", " \r\n\r\n"), "prj": "epsg:4326\n"},
        {"jgw": WORLD, "jpg.aux.xml": f"<PAMDataset><SRS>{WGS84}</SRS></PAMDataset>"},
        {"jpg.aux.xml": "<PAMDataset><GeoTransform>10,.5,.25,50,.125,-.5</GeoTransform></PAMDataset>", "prj": WGS84},
    ],
)
def test_other_ways_to_say_the_same(tmp_path, texts):
    np.testing.assert_allclose(read_georeference(write_files(tmp_path, **texts)).to_wgs84(POINTS), PLACES)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"jgw": WORLD}, "no coordinate system. Put one in a.prj"),
        ({"prj": WGS84}, "gives its position"),
        ({"jgw": WORLD + "1", "prj": WGS84}, "a.jgw is no world file"),
        ({"jgw": "0 0 0 0 1 1", "prj": WGS84}, "a.jgw is no world file"),
        ({"jgw": WORLD, "prj": "UTM 33"}, "a.prj must hold"),
        ({"jgw": WORLD, "jpg.aux.xml": "<PAMDataset>"}, "a.jpg.aux.xml is not valid"),
        ({"jgw": "1 0 0 -1 400000 5800000", "prj": WGS84}, "outside the Earth"),
    ],
)
def test_what_is_missing_or_wrong_is_named(tmp_path, texts, message):
    path = write_files(tmp_path, **texts)
    assert read_georeference(path) is None
    with pytest.raises(UserError, match=message):
        require_georeference(path)


def test_a_jpeg_2000_files_own_georeference_prevails(tmp_path):
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.5, 0.25, 10, 0.125, -0.5, 50)}
    with rasterio.open(tmp_path / "a.jp2", "w", "JP2OpenJPEG", 6, 4, 1, dtype="uint8", **place) as file:
        file.write(np.zeros((1, 4, 6), np.uint8))
    (tmp_path / "a.j2w").write_text("1 0 0 -1 0 0")
    np.testing.assert_allclose(read_georeference(tmp_path / "a.jp2").to_wgs84(POINTS), PLACES)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_world_file_is_for_the_pixels_as_they_are_stored(tmp_path, orientation):
    path = write_files(tmp_path, "a.png", pgw=WORLD, prj=WGS84)
    (image := Image.new("RGB", (6, 4))).putpixel((0, 0), (9, 9, 9))
    (exif := Image.Exif())[0x0112] = orientation
    image.save(path, exif=exif)
    np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(Image.open(path)))
    centre = np.argwhere(read_image(path)[..., 0])[:, ::-1] + 0.5
    np.testing.assert_allclose(read_georeference(path).to_wgs84(centre), [[10.375, 49.8125]])


@pytest.mark.parametrize("west", [178, -182])
def test_longitudes_are_wrapped_and_a_box_on_the_antimeridian_is_cut(tmp_path, west):
    write_geotiff(tmp_path / "a.tif", np.zeros((9, 9, 1), np.uint8), "EPSG:4326", (1, 0, west, 0, -1, 10))
    boxes = np.array([[0, 0, 2, 1], [2, 0, 3, 1], [1, 0, 3, 1]], float)
    found = Detections(np.zeros(3), np.zeros(3, int), boxes, np.ones(3))
    write_geojson(found, [{"name": "ship"}], read_georeference(tmp_path / "a.tif").to_wgs84, tmp_path / "map.json")

    before, after, across = (feature["geometry"] for feature in read_json(tmp_path / "map.json")["features"])
    assert (before["type"], after["type"], across["type"]) == ("Polygon", "Polygon", "MultiPolygon")
    rings = np.array([before["coordinates"], after["coordinates"], *across["coordinates"]])[:, 0]
    assert np.hstack([rings.min(1), rings.max(1)]).tolist() == [
        [178, 9, 180, 10],
        [-180, 9, -177, 10],
        [179, 9, 180, 10],
        [-180, 9, -178, 10],
    ]
    assert ((rings[:, :-1, 0] * np.diff(rings[..., 1])).sum(1) > 0).all()  # Anticlockwise.
