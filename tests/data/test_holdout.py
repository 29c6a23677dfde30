"""Which images are held out for validation where a dataset names none."""

import hashlib
from itertools import combinations

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

from dome_detr_d2.data.datasets.history import History, identified
from dome_detr_d2.data.datasets.holdout import divide
from dome_detr_d2.data.datasets.holdout.choosing import Chooser
from dome_detr_d2.data.datasets.holdout.sequences import find_sequences
from dome_detr_d2.data.datasets.parts import open_record
from dome_detr_d2.data.datasets.records import make_annotation
from dome_detr_d2.data.mapper import TrainingMapper
from dome_detr_d2.data.transforms.crops import ObjectCrop
from dome_detr_d2.structures.classes import Classes

from ..helpers import write_geotiff

CLASSES = Classes(("car", "boat"), (1, 2))


def ground(seed, height=64, width=64):
    """Made-up terrain with large forms and fine texture."""
    rng = np.random.default_rng(seed)
    layers = [gaussian_filter(rng.normal(size=(height, width)), sigma) for sigma in (0.7, 6)]
    return np.dstack([(128 + sum(25 * x / x.std() for x in layers)).clip(0, 255).astype(np.uint8)] * 3)


def record(path, pixels=None, boxes=((5, 5, 8, 8),), category=0, size=None, **options):
    if pixels is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, **options)
    height, width = size or pixels.shape[:2]
    annotations = [make_annotation(list(box), category) for box in boxes]
    return {"image_id": path.stem, "file_name": str(path), "height": height, "width": width, "annotations": annotations}


def sides(records, root, history=None):
    division = divide(identified(records, root), CLASSES, history or History())
    return {own["name"]: side for side, some in division.records.items() for own in some}


def crossed(before, after):
    return [name for name in before.keys() & after.keys() if {before[name], after[name]} == {"train", "val"}]


def sides_used(split, names):
    return {split[name] for name in names} - {"neither"}


def scrambled(*key):
    return hashlib.md5(repr(key).encode()).hexdigest() + ".png"


def test_a_side_depends_neither_on_the_other_images_nor_on_the_folder_or_a_number(tmp_path):
    records = [record(tmp_path / f"a/img_{i}.png", ground(i)) for i in range(300)]
    every = sides(records, tmp_path / "a")
    assert 20 <= list(every.values()).count("val") <= 40
    for some in (records[30:], records[:270], records[::2], records[::-1]):
        assert sides(some, tmp_path / "a").items() <= every.items()

    moved = [record(tmp_path / f"b/images/{299 - i}.png", ground(i)) for i in range(300)]
    split = sides(moved, tmp_path / "b")
    assert [split[f"images/{299 - i}.png"] for i in range(300)] == [every[f"img_{i}.png"] for i in range(300)]


@pytest.mark.parametrize("flights", [2, 3, 12, 40])
@pytest.mark.parametrize("pattern", ["flight{}_{:04}.png", "site_{}/{:04}.png"])
def test_a_flight_stays_together_by_its_name_alone(tmp_path, flights, pattern):
    names = [[pattern.format(f, i) for i in range(120 // flights)] for f in range(flights)]
    split = sides([record(tmp_path / name, ground(i)) for i, name in enumerate(np.ravel(names))], tmp_path)
    assert all(len(sides_used(split, flight)) == 1 for flight in names)
    assert 0 < list(split.values()).count("val") <= max(120 / flights, 30)


@pytest.mark.parametrize("drift", [0, 3])
def test_frames_stay_together_by_their_looks_alone(tmp_path, drift):
    records, rng = [], np.random.default_rng(0)
    for f in range(40):
        terrain = ground(f, 64, 100)
        for i in range(6):
            noisy = terrain[:, drift * i :][:, :64] + rng.normal(0, 3, (64, 64, 1))
            records.append(record(tmp_path / scrambled(f, i), noisy.clip(0, 255).astype(np.uint8)))
    split = sides(records, tmp_path)
    assert all(len(sides_used(split, [scrambled(f, i) for i in range(6)])) == 1 for f in range(40))
    assert "val" in split.values()
    assert list(split.values()).count("train") > 180
    if not drift:
        assert not crossed(sides(records[::2], tmp_path), split)


def test_a_resized_copy_is_not_on_the_other_side(tmp_path):
    records = [record(tmp_path / f"{i}.png", ground(i)) for i in range(60)]
    for i in range(60):
        records.append(record(tmp_path / f"{100 + i}.jpg", np.asarray(Image.fromarray(ground(i)).resize((150, 130)))))
    split = sides(records, tmp_path)
    assert all(len(sides_used(split, [f"{i}.png", f"{100 + i}.jpg"])) == 1 for i in range(60))


def test_one_long_video_gives_its_end_and_a_gap(tmp_path):
    terrain = ground(0, 64, 64 + 16 * 60)
    records = [record(tmp_path / f"video_{i}.png", terrain[:, 16 * i :][:, :64]) for i in range(60)]
    division = divide(identified(records, tmp_path), CLASSES, History())
    train, val = ([int(x["image_id"][6:]) for x in division.records[side]] for side in ("train", "val"))
    assert len(val) == 6
    assert min(abs(a - b) for a in train for b in val) > 1
    assert "same flight" in division.lines()[-1]


def test_a_fixed_cameras_frames_give_no_validation(tmp_path):
    records = [record(tmp_path / f"{i}.png", ground(0)) for i in range(25)]
    division = divide(identified(records, tmp_path), CLASSES, History())
    assert (len(division.records["train"]), "leaves none" in division.lines()[0]) == (25, True)


@pytest.mark.parametrize("stride", [64, 48])
def test_tiles_that_overlap_on_the_map_are_not_on_both_sides(tmp_path, stride):
    """Their pixels have nothing in common, as on two dates."""
    places = {f"tile_{row}_{column}.tif": (row, column) for row in range(9) for column in range(9)}
    for i, (name, (row, column)) in enumerate(places.items()):
        write_geotiff(tmp_path / name, ground(i), transform=(1, 0, 3e5 + stride * column, 0, -1, 7e6 - stride * row))
    split = sides([record(tmp_path / name, size=(64, 64)) for name in places], tmp_path)
    assert "val" in split.values()
    assert ("neither" in split.values()) == (stride < 64)
    for a, b in combinations(places, 2):
        if stride * np.abs(np.subtract(places[a], places[b])).max() < 64:
            assert {split[a], split[b]} != {"train", "val"}


def test_photos_from_one_spot_stay_together(tmp_path):
    records = []
    for i in range(90):
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33.0, float(i % 30), 0.3 * (i // 30)), 3: "W", 4: (70.0, 0.0, 0.0)}
        records.append(record(tmp_path / f"DJI_{i:04}.jpg", ground(i), exif=exif))
    split = sides(records, tmp_path)
    assert "val" in split.values()
    assert all(len(sides_used(split, [f"DJI_{i:04}.jpg" for i in range(spot, 90, 30)])) == 1 for spot in range(30))


def test_validation_has_objects_and_training_keeps_every_class(tmp_path):
    for boat in range(4):
        records = [
            record(
                tmp_path / f"flight{f}_{i}.png", ground(9 * f + i), [(5, 5, 8, 8)] * (f < 4), category=int(f == boat)
            )
            for f in range(10)
            for i in range(3)
        ]
        split = sides(records, tmp_path)
        assert split[f"flight{boat}_0.png"] == "train"
        assert "val" in [split[f"flight{f}_0.png"] for f in range(4)]


@pytest.mark.parametrize(
    ("a", "b", "other"),
    [
        ("0_100_30_0_03280.jpg", "0_100_30_0_08072.jpg", "0_100_40_0_03317.jpg"),
        ("0000006_00159_d_0000001.jpg", "0000006_00611_d_0000002.jpg", "0000002_00005_d_0000014.jpg"),
        ("P0001__1__0___824.png", "P0001__1__824___0.png", "P0002__1__0___824.png"),
        ("harbour_x0_y512.png", "harbour_x512_y0.png", "airport_x0_y512.png"),
        ("GH0102_mp4-12_jpg.rf.0a1b2c.jpg", "GH0102_mp4-340_jpg.rf.9f8e7d.jpg", "GH0103_mp4-12_jpg.rf.3c4d5e.jpg"),
        ("12_jpg.rf.0a1b2c.jpg", "12_jpg.rf.9f8e7d.jpg", "13_jpg.rf.3c4d5e.jpg"),
        ("3fa85f64-Lake_frame001.jpg", "9c0d11be-lake_frame002.jpg", "1b2c3d4e-river_frame001.jpg"),
        ("vid3frame12.jpg", "vid3frame340.jpg", "vid4frame12.jpg"),
        ("frame_0012_flight_3.jpg", "frame_0340_flight_3.jpg", "frame_0012_flight_4.jpg"),
        ("north/images/1.jpg", "north/images/2.jpg", "south/images/1.jpg"),
    ],
)
def test_names_that_tell_a_sequence(a, b, other):
    found = find_sequences([a, b, other, *(f"{i}.jpg" for i in range(20))], [])
    assert "" != found[0] == found[1] != found[2]


def test_names_that_only_number_the_images():
    names = [f"ship_{i}.jpg" for i in range(20)]
    names += ["DJI_0001.JPG", "IMG_0002.jpg", "images/000003.png", "oiltank/oiltank_4.jpg", scrambled(0)]
    assert set(find_sequences(names, ["Oiltank"])) == {""}


@pytest.mark.parametrize("name", ["site.png", "site.tif"])
def test_no_training_crop_shows_a_held_out_block(tmp_path, name):
    rows, columns = np.mgrid[:1100, :1300]
    pixels = np.dstack([rows // 8, columns // 8, np.full_like(rows, 255)]).astype(np.uint8)  # Each tells its place.
    boxes = [(x, y, 12, 12) for x in range(3, 1280, 51) for y in range(3, 1080, 51)]
    if name.endswith("tif"):
        write_geotiff(tmp_path / name, pixels)
    whole = record(tmp_path / name, pixels if name.endswith("png") else None, boxes, size=(1100, 1300))
    division = divide(identified([whole], tmp_path), CLASSES, History())
    (train,), val = division.records["train"], division.records["val"]
    assert 0.05 < sum(block["width"] * block["height"] for block in val) / rows.size < 0.15

    scored = []
    for block in val:
        x0, y0, x1, y1 = block["window"]
        np.testing.assert_array_equal(open_record(block), pixels[y0:y1, x0:x1])
        scored += [(x0 + x["bbox"][0], y0 + x["bbox"][1]) for x in block["annotations"] if not x.get("iscrowd")]
    assert len(scored) + len(train["annotations"]) == len(boxes)
    assert all(any(0 <= x - left <= 6 and 0 <= y - top <= 6 for left, top, _, _ in boxes) for x, y in scored)

    for augmentations, count in [([ObjectCrop(size=300, around_objects=0.5)], 40), ([], 1)]:
        mapper = TrainingMapper(augmentations=augmentations, cached_images=1 if name.endswith("png") else 0)
        for _ in range(count):
            crop = mapper.augment(train, None).image.astype(int)
            y, x = 8 * crop[crop[..., 2] > 0][:, :2].T
            for x0, y0, x1, y1 in (block["window"] for block in val):
                assert not ((x0 <= x) & (x + 8 <= x1) & (y0 <= y) & (y + 8 <= y1)).any()


def test_blocks_of_rasters_that_overlap_are_kept_apart(tmp_path):
    boxes, offsets = [(x, y, 9, 9) for x in range(0, 1000, 99) for y in range(0, 1000, 99)], {"a.tif": 0, "b.tif": 300}
    for name, offset in offsets.items():
        write_geotiff(tmp_path / name, ground(offset, 1024, 1024), transform=(1, 0, 5e5 + offset, 0, -1, 5e6))
    records = [record(tmp_path / name, None, boxes, size=(1024, 1024)) for name in offsets]
    division = divide(identified(records, tmp_path), CLASSES, History())
    trained = np.zeros((1024, 1324), bool)
    for own in division.records["train"]:
        trained[:, offsets[own["name"]] :][:, :1024] |= np.asarray(open_record(own)[:, :]).any(2)
    assert division.records["val"]
    for block in division.records["val"]:
        x0, y0, x1, y1 = block["window"]
        assert not trained[y0:y1, offsets[block["name"][:5]] :][:, x0:x1].any()


def test_what_was_trained_on_is_never_held_out_nor_is_what_looks_like_it(tmp_path):
    old = [record(tmp_path / f"{i}.png", ground(i)) for i in range(60)]
    history = History({own["digest"]: "train" for own in identified(old, tmp_path)})
    copies = [record(tmp_path / f"{100 + i}.jpg", ground(i)) for i in range(60)]
    new = [record(tmp_path / f"{200 + i}.png", ground(200 + i)) for i in range(40)]
    held_out = [name for name, side in sides(old + copies + new, tmp_path, history).items() if side == "val"]
    assert held_out
    assert all(int(name[:-4]) >= 200 for name in held_out)


def test_blocks_are_not_held_out_again_once_their_whole_image_was_trained_on(tmp_path):
    boxes = [(x, y, 9, 9) for x in range(0, 1000, 99) for y in range(0, 1000, 99)]
    records = identified([record(tmp_path / "site.png", ground(0, 1024, 1024), boxes)], tmp_path)
    first = divide(records, CLASSES, History()).records
    history = History(History().after(first))
    assert divide(records, CLASSES, History(history.after(first))).records["val"] == first["val"] != []
    history = History(history.after({"train": records, "val": [], "neither": []}))
    assert divide(records, CLASSES, history).records["val"] == []


def test_where_no_flight_draws_validation_new_frames_do_not_change_which_is_taken():
    def held_out(lots, flights):
        links = csr_array(np.equal.outer(flights, flights))
        chooser = Chooser(np.array(lots), links, np.ones((len(lots), 1), bool), np.full(len(lots), ""))
        return set(np.array(flights)[chooser.choose() == "val"])

    lots, flights = [0.05, 0.5, 0.5, 0.3, 0.4, 0.4, *[0.8] * 12], np.repeat(range(6), 3).tolist()
    assert held_out(lots, flights) == held_out([*lots, 0.9], [*flights, 0]) == {0}
