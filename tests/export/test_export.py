import copy
import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from dome_detr_d2 import Predictor, UserError
from dome_detr_d2.checkpoint import read_checkpoint, write_checkpoint
from dome_detr_d2.cli import main
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.deploy import exporting as command
from dome_detr_d2.deploy import tracing
from dome_detr_d2.deploy.checking import difference
from dome_detr_d2.deploy.exported import ExportedNetwork, part_of
from dome_detr_d2.deploy.frames import Cut
from dome_detr_d2.deploy.quantizing import quantize
from dome_detr_d2.deploy.runtimes import RUNTIMES, open_session
from dome_detr_d2.modeling.structures import RawOutputs
from dome_detr_d2.modeling.tiling.detector import TiledDetector

from ..helpers import ROOT, read_json, write_geotiff
from .tensorrt_rules import objections

SIZE = (96, 136)
STORED = Path(__file__).parent / "data/format_1.onnx"  # Never regenerate it: add a file for each new version.
CHECKPOINTS = ROOT / "tests/checkpoint/data"
TRACED = {}


def keeping(function, *arguments, **options):
    TRACED[function.__name__] = copy.deepcopy(graphs := function(*arguments, **options))
    return graphs


def bare_ground():
    scene = make_scene(7, 300, 400, 60).image
    return np.full_like(scene, scene.mean((0, 1)))


def export(checkpoint, output, *options):
    return main(["export", *map(str, [checkpoint, "--output", output, *options])])


@pytest.fixture(scope="module")
def calibrated(trained, tmp_path_factory):
    """With a threshold just above bare ground's density, since so brief a training leaves some objects faint."""
    checkpoint = read_checkpoint(trained / "model_final.pth")
    bare = Predictor(trained / "model_final.pth", device="cpu").network.scanner(bare_ground())[0]
    checkpoint.weights["density_pass.threshold"] = torch.tensor(1.5 * bare.max())
    write_checkpoint(checkpoint, path := tmp_path_factory.mktemp("calibrated") / "model.pth")
    return path


@pytest.fixture(scope="module")
def dynamic(calibrated, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    with pytest.MonkeyPatch.context() as patch:
        for function in (tracing.trace, tracing.trace_around):
            patch.setattr(tracing, function.__name__, partial(keeping, function))
        assert export(calibrated, path, "--size", *SIZE) == 0
    return path


@pytest.fixture
def traced_again(dynamic, monkeypatch):
    """Exports get the graphs of `dynamic`, since tracing them again would take long."""
    monkeypatch.setattr(tracing, "trace", lambda *_, **__: copy.deepcopy(TRACED["trace"]))
    monkeypatch.setattr(tracing, "trace_around", lambda *_: copy.deepcopy(TRACED["trace_around"]))


@pytest.fixture(scope="module")
def static_s(released, tmp_path_factory):
    path = tmp_path_factory.mktemp("static") / "s.onnx"
    assert export(released, path, "--size", 160, 240, "--static") == 0
    return path


@pytest.fixture(scope="module")
def static_n(tmp_path_factory):
    path = tmp_path_factory.mktemp("static") / "n.onnx"
    assert export(CHECKPOINTS / "format_1.pth", path, "--static") == 0
    return path


def assert_same(found, expected):
    """Without the product's own comparison."""
    assert found.num_queries.tolist() == expected.num_queries.tolist()
    assert found.num_windows.tolist() == expected.num_windows.tolist()
    np.testing.assert_allclose(found.cutoff, expected.cutoff, atol=1e-4)
    for boxes, scores, true_boxes, true_scores in zip(*found[:2], *expected[:2], strict=True):
        np.testing.assert_allclose(scores[scores > 0], true_scores[true_scores > 0], atol=1e-4)
        assert (true_boxes[true_scores > 0, None] - boxes).abs().amax(2).amin(1).max() < 0.05


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_counts_follow_the_image_at_any_batch_size(dynamic, trained, runtime):
    tiles = np.stack([make_scene(7, *SIZE, count).image for count in (0, 4, 60)])
    exported, reference = Predictor(dynamic, runtime=runtime), Predictor(trained / "model_final.pth", device="cpu")
    for batch in (tiles, tiles[:1], tiles[2:]):
        assert_same(exported.network(batch), reference.network(batch))
    assert len({exported.network(tile[None]).num_queries.item() for tile in tiles}) > 1


def run_alone(path, runtime, frames):
    return RawOutputs(*map(torch.tensor, open_session(path.read_bytes(), runtime, path)(np.stack(frames))))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("size", [(50, 70), SIZE, (333, 700), (700, 900)])
def test_the_file_alone_gives_a_frame_of_any_size_the_boxes_of_pytorch_in_tiles(dynamic, calibrated, runtime, size):
    frames = [make_scene(seed, *size, 1 + size[0] * size[1] // 1000).image for seed in (1, 2)]
    network = Predictor(calibrated, device="cpu").network
    network.query_budget = 10**3  # So that no tile counts as crowded.
    detector = TiledDetector(network, Predictor(dynamic).detector.preprocessing, exhaustive=True, scale=1)
    found = run_alone(dynamic, runtime, frames)
    for boxes, scores, output in zip(*found[:2], detector(frames), strict=True):
        best = output["instances"][: 1 + size[0] // 10]
        same = ((best.pred_boxes.tensor[:, None] - boxes).abs().amax(2) < 0.05) & (
            (best.scores[:, None] - scores).abs() < 1e-3
        )
        assert same.any(1).float().mean() >= 0.95  # Rounding tips a few tiles' choice of queries.


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_empty_ground_gets_no_query_in_the_file_or_in_predictor(dynamic, runtime):
    full, bare = make_scene(7, 300, 400, 60).image, bare_ground()
    assert run_alone(dynamic, runtime, [bare]).scores.max() == 0
    assert (run_alone(dynamic, runtime, [bare, full]).num_queries > 0).tolist() == [False, True]
    for exhaustive in (False, True):
        predictor = Predictor(dynamic, runtime=runtime, score_threshold=0, exhaustive=exhaustive)
        assert (len(predictor(Image.fromarray(bare))) > 0) == exhaustive


def test_a_released_model_gives_the_same_with_fixed_shapes(released, static_s):
    graph = onnx.load(static_s).graph
    shapes = [value.type.tensor_type.shape for value in (*graph.input, *graph.value_info, *graph.output)]
    assert all(length.HasField("dim_value") for shape in shapes for length in shape.dim)
    images = [make_scene(7, 160, 240, count).image for count in (0, 60)]
    reference = Predictor(released, device="cpu").network
    for runtime in RUNTIMES:
        predictor = Predictor(static_s, runtime=runtime, score_threshold=0)
        assert_same(predictor.network(images[1][None]), reference(images[1][None]))
        assert len(predictor(images)) == 2


@pytest.mark.parametrize(("name", "size"), [("static_n", (96, 96)), ("static_s", (160, 240))])
def test_static_files_keep_to_tensorrts_rules(request, name, size):
    exact = onnx.load(request.getfixturevalue(name))
    assert objections(exact) == []
    tile = make_scene(7, *size, 20).image
    rounded = quantize(exact, iter([tile]), static=True)
    assert "QuantizeLinear" in {node.op_type for node in rounded.graph.node}
    assert objections(rounded) == []
    assert ExportedNetwork(rounded, "onnxruntime")(tile[None]).scores.max() > 0


@pytest.mark.parametrize(
    ("node", "objection"),
    [
        ("y = Transpose(pixels)", "Transpose reads UINT8"),
        ("y = Equal(mask, mask)", "Equal reads BOOL"),
        ("y = ScatterElements(mask, k, mask)", "ScatterElements reads BOOL"),
        ("y = Cast<to=11>(x)", "Cast writes DOUBLE"),
        ("y = NonZero(x)", "NonZero is not in the table"),
        ("y = Reshape(x, n)", "Reshape writes a shape that is not fixed"),
        ("y, i = TopK(x, k)", "TopK keeps more than 3840"),
        ("y = QuantizeLinear(x, scale, zero)", "QuantizeLinear has a zero point other than 0"),
        ("y = DequantizeLinear(bias, scale, none)", "DequantizeLinear reads INT32"),
        ('y = Pad<mode="wrap">(x, pads)', "Pad has mode b'wrap'"),
        (
            "y = Loop(, go, x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) "
            "{d = Identity(c) e = Concat<axis=0>(a, a)}>",
            "Loop has scan outputs, or changes the shape of what it carries",
        ),
    ],
)
def test_tensorrts_rules_notice_a_breach(node, objection):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        g (float[4000] x, uint8[2, 2] pixels, bool[1] mask, bool go, int32[1] bias, int64[1] n) => (float[] y)
        <int64[1] k = {{3841}}, int64[2] pads = {{1, 1}}, float scale = {{1}}, int8 zero = {{3}}, int32 none = {{0}}>
        {{ {node} }}""")
    assert objection in objections(model)


def test_the_file_is_standard_and_describes_itself(dynamic):
    model = onnx.load(dynamic)
    onnx.checker.check_model(model)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["class_names"] == ["person", "car", "truck", "tank"]
    assert metadata["preprocessing"]["size"] == metadata["preprocessing"]["tile"] == list(SIZE)
    assert str(ROOT).encode() not in dynamic.read_bytes()
    assert list(dynamic.parent.iterdir()) == [dynamic]


def test_predict_tiles_and_maps_with_an_export(dynamic, tmp_path):
    write_geotiff(tmp_path / "field.tif", make_scene(3, 150, 330).image)
    arguments = ["predict", str(dynamic), str(tmp_path / "field.tif"), "--output", str(tmp_path), "--threshold", "0.05"]
    assert main(arguments) == 0
    found = read_json(tmp_path / "detections.json")
    assert max(item["bbox"][0] for item in found) > 2 * SIZE[1]
    assert len(read_json(tmp_path / "field.tif.geojson")["features"]) == len(found)
    for options in (["--explain"], ["--tile", "0"], ["--device", "cuda"], ["--runtime", "other"]):
        assert main([*arguments, *options]) == 1


def test_the_manuals_program_needs_only_onnxruntime_and_numpy(dynamic, tmp_path):
    (program,) = re.findall(r"```python\n(import json.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    assert len(program.splitlines()) <= 10
    image = make_scene(7, *SIZE, 20).image
    np.save(tmp_path / "image.npy", image)
    (tmp_path / "model.onnx").symlink_to(dynamic)
    program = program.replace("0.3", "0.05") + "assert 'torch' not in __import__('sys').modules"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).splitlines()
    predictor = Predictor(dynamic, score_threshold=0.05)
    expected = [predictor.class_names[k] for k in predictor(Image.fromarray(image)).pred_classes]
    assert [line.split()[0] for line in printed] == expected != []


def test_int8_rounds_only_convolutions_and_reports_ap(traced_again, calibrated, scenes, tmp_path, capsys):
    path = tmp_path / "int8.onnx"
    assert export(calibrated, path, "--size", *SIZE, "--int8", scenes) == 0
    before, after = map(float, re.findall(r"AP50 ([\d.]+) on 21 images of val", capsys.readouterr().out))
    assert after > before / 2 > 0
    nodes = part_of(onnx.load(path), "network").graph.node
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    readers = {node.op_type for node in nodes if len(node.input) > 1 and node.input[1] in rounded}
    assert "Conv" in readers
    assert readers.isdisjoint({"MatMul", "Gemm", "GridSample"})
    for runtime in RUNTIMES:
        assert len(Predictor(path, runtime=runtime, score_threshold=0)(make_scene(7, *SIZE, 20).image)) > 0
        assert run_alone(path, runtime, [make_scene(7, 200, 300, 20).image]).scores.max() > 0


def test_an_export_that_disagrees_leaves_no_file(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tracing, "trace", lambda *_, **__: onnx.load(STORED.with_stem("format_2")))  # Another model's.
    assert export(trained / "model_final.pth", tmp_path / "model.onnx", "--size", 96, "--static") == 1
    assert "disagree" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_fault_around_the_tile_network_stops_the_export(traced_again, calibrated, tmp_path, monkeypatch, capsys):
    cut = Cut.forward
    monkeypatch.setattr(Cut, "forward", lambda *arguments: cut(*arguments).flip(2))
    assert export(calibrated, tmp_path / "model.onnx", "--size", *SIZE) == 1
    assert "On a whole frame" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("field", "change"), [("boxes", 0.06), ("scores", 0.002), ("classes", 1), ("boxes", np.nan), ("cutoff", 0.002)]
)
def test_the_check_notices_one_wrong_detection(trained, field, change):
    expected = Predictor(trained / "model_final.pth", device="cpu").network(make_scene(7, *SIZE, 20).image[None])
    assert difference(expected, expected) is None
    changed = getattr(expected, field).clone()
    changed.view(-1)[0] += change
    assert difference(expected._replace(**{field: changed}), expected) is not None


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(STORED.read_bytes()[:5000])
    model = onnx.load(STORED)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "foreign.onnx")
    for name, cause in [("cut", "damaged"), ("foreign", "lacks the metadata"), ("absent", "no file")]:
        with pytest.raises(UserError, match=cause):
            Predictor(tmp_path / f"{name}.onnx")


def test_a_later_format_is_refused_as_that(tmp_path):
    model = onnx.load(STORED)
    next(entry for entry in model.metadata_props if entry.key == "format_version").value = "99"
    onnx.save(model, path := tmp_path / "later.onnx")
    with pytest.raises(UserError, match="99") as refusal:
        Predictor(path)
    assert "lacks" not in str(refusal.value)


def unknown_operator(graph):
    graph.node[-1].op_type = "Unheard"


def nan_weights(graph):
    tensor = next(tensor for tensor in graph.initializer if len(tensor.dims) == 4)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.full(tensor.dims, np.nan, np.float32), tensor.name))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [(unknown_operator, "Unheard"), (nan_weights, "NaN"), (lambda graph: graph.output.pop(), "the outputs")],
)
def test_a_graph_that_cannot_run_gets_one_message(tmp_path, capfd, runtime, damage, cause):
    damage((model := onnx.load(STORED)).graph)
    onnx.save(model, path := tmp_path / "odd.onnx")
    assert main(["predict", *map(str, [path, CHECKPOINTS / "scene.png", "--output", tmp_path, "--runtime", runtime])])
    (message,) = capfd.readouterr().err.splitlines()
    assert "odd.onnx" in message and cause in message


def test_a_fault_in_folding_stops_the_export(traced_again, calibrated, tmp_path, monkeypatch, capsys):
    """The file stands for one traced from a wrongly folded model: it is the checkpoint's, but for one bias."""
    checkpoint = read_checkpoint(calibrated)
    right = checkpoint.build_model()
    checkpoint.weights["queries.box_head.layers.2.bias"] += 0.1
    write_checkpoint(checkpoint, tmp_path / "other.pth")
    monkeypatch.setattr(command, "fold", lambda _: right)
    assert export(tmp_path / "other.pth", tmp_path / "model.onnx", "--size", *SIZE) == 1
    assert "disagree" in capsys.readouterr().err


def test_opening_an_export_starts_no_telemetry():
    program = f"""
import os, sys
from dome_detr_d2 import Predictor
for runtime in {list(RUNTIMES)}:
    Predictor({str(STORED)!r}, runtime=runtime)
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_export_tells_sizes_as_its_checkpoint_does(dynamic, calibrated, runtime):
    exported, reference = (x.network.scanner for x in (Predictor(dynamic, runtime=runtime), Predictor(calibrated)))
    maps = reference(image := make_scene(7, 150, 210, 20).image)
    np.testing.assert_allclose(exported(image), maps, atol=1e-4)
    assert (exported.tolerance, np.ptp(maps[1]) > 0.1) == (reference.tolerance, True)


@pytest.mark.parametrize("model", [CHECKPOINTS / "format_6.pth", STORED.with_stem("format_4")], ids=lambda x: x.suffix)
def test_the_command_resamples_to_the_stored_resolution_and_names_a_file_beyond_it(model, tmp_path, capsys):
    image = make_scene(7, 96, 96, 20).image
    for name, metres, pixels in [
        ("own", 0.3, image),
        ("fine", 0.1, image.repeat(3, 0).repeat(3, 1)),
        ("far", 2, image),
    ]:
        write_geotiff(tmp_path / f"in/{name}.tif", pixels, transform=(metres, 0, 5e5, 0, -metres, 5e6))
    for options, zoom in [([], 3), (["--scale=1"], 1)]:
        assert (
            main(["predict", str(model), str(tmp_path / "in"), f"--output={tmp_path}", "--threshold=0", *options]) == 0
        )
        found, said = read_json(tmp_path / "detections.json"), "".join(capsys.readouterr())
        own, fine = (np.median([x["bbox"][2] for x in found if x["file_name"] == f"{k}.tif"]) for k in ("own", "fine"))
        assert fine / own == pytest.approx(zoom, rel=0.35)
        assert ("far.tif: its pixels are 6.7 times as coarse" in said, "(1 beyond" in said) == (not options,) * 2


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_format_gives_its_checkpoints_detections(runtime, version):
    found = Predictor(STORED.with_stem(f"format_{version}"), score_threshold=0, runtime=runtime)(
        CHECKPOINTS / "scene.png"
    )[:5]
    expected = read_json(CHECKPOINTS / "format_1.json" if version < 3 else STORED.with_name(f"format_{version}.json"))
    assert found.pred_classes.tolist() == expected["classes"]
    torch.testing.assert_close(found.pred_boxes.tensor, torch.tensor(expected["boxes"]), atol=0.05, rtol=0)
