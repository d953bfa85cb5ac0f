import importlib.metadata
import json
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from PIL import Image

from pytest_detgate.core.errors import SpecError
from pytest_detgate.diagnose.crops import open_upright
from pytest_detgate.formats.image_files import read_image_size
from pytest_detgate.inference.detector import Frame
from pytest_detgate.inference.onnx import OnnxOptions, load_onnx
from tests.inference.graphs import CELLS, HEIGHT, WIDTH, colour_finder, constant_model

onnxruntime = pytest.importorskip("onnxruntime")
cv2 = pytest.importorskip("cv2")

LAYOUTS = ["yolov5", "yolov8", "end-to-end", "yolox"]
COLOURS = {0: "red", 1: "green", 2: "blue"}
ULTRALYTICS = {"names": COLOURS, "task": "detect", "stride": 32, "imgsz": [HEIGHT, WIDTH]}
EXACT = "match: {iou: 0.999}"
CAR = {"names": {0: "car"}}


def painted(width, height, boxes):
    pixels = np.zeros((height, width, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes):
        pixels[y1:y2, x1:x2, channel] = 255
    return pixels


@pytest.fixture
def colours(lab):
    """Seven boxes on images that are shrunk or not, and padded on either axis, evenly or not."""
    scenes = {
        "wide": (192, 82, [(20, 10, 60, 30), (100, 40, 180, 80), (70, 2, 90, 22)]),
        "高い": (120, 256, [(8, 200, 48, 248), (60, 20, 116, 60), (40, 100, 64, 160)]),
        "exact": (WIDTH, HEIGHT, [(3, 5, 40, 22)]),
    }
    for name, (width, height, boxes) in scenes.items():
        lab.image_file(f"{name}.png", painted(width, height, boxes))
        rows = [f"{COLOURS[n]} {' '.join(map(str, box))}" for n, box in enumerate(boxes)]
        lab.project.tables("truth", {name: rows})
    return lab


@pytest.fixture
def blank(lab):
    """One image of the network's own size, with one car."""
    lab.image_file("a.png", np.zeros((HEIGHT, WIDTH), np.uint8))
    lab.project.tables("truth", {"a": ["car 10 10 30 20"]})
    return lab


def notes(lab):
    return " ".join(lab.project.evaluate().notes)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shape": (2, 3, HEIGHT, WIDTH)},
        {"shape": ("batch", 3, "height", "width")},
        {"dtype": onnx.TensorProto.FLOAT16},
    ],
)
def test_each_layout_gives_the_boxes_as_drawn(colours, layout, options):
    colour_finder(colours.path / "模型.onnx", layout, **options)
    keys = f"layout: {layout}, names: [red, green, blue], input_size: [{WIDTH}, {HEIGHT}]"
    colours.spec(f"onnx: 模型.onnx, {keys}", "match: {iou: 0.995}")
    assert colours.counts() == (7, 0, 0)


@pytest.mark.parametrize(
    ("layout", "metadata", "shape"),
    [
        ("yolov8", ULTRALYTICS, (1, 3, HEIGHT, WIDTH)),
        ("yolov8", ULTRALYTICS, ("batch", 3, "height", "width")),
        ("yolov5", {"names": list(COLOURS.values()), "stride": 32}, (1, 3, HEIGHT, WIDTH)),
        ("end-to-end", {**ULTRALYTICS, "end2end": True}, (1, 3, HEIGHT, WIDTH)),
        ("end-to-end", {**ULTRALYTICS, "args": {"nms": True}}, (1, 3, HEIGHT, WIDTH)),
    ],
)
def test_metadata_gives_the_layout_names_and_size(colours, layout, metadata, shape):
    colour_finder(colours.path / "model.onnx", layout, metadata, shape)
    colours.spec("onnx: model.onnx", EXACT)
    assert colours.counts() == (7, 0, 0)
    assert f"layout {layout}, input 96x64" in notes(colours)


def test_the_models_names_come_before_the_truths_and_after_the_specs(colours):
    spec = "truth: {format: yolo, path: labels, images: images, names: [blue, green, red]}\n"
    rest = "min_score: 0.25\ngates: [{max_misses: 0}]\n"
    colours.project.tables("labels", {"exact": ["2 0.223958 0.210938 0.385417 0.265625"]})
    colour_finder(colours.path / "model.onnx", "yolov8", ULTRALYTICS)
    colours.project.spec(spec + "predictions: {onnx: model.onnx}\n" + rest)
    assert colours.counts() == (1, 0, 6)
    colour_finder(colours.path / "model.onnx", "yolov8", {"names": ["class0", "class1", "class2"]})
    assert "class0" in colours.error()
    colours.project.spec(
        spec + "predictions: {onnx: model.onnx, names: [red, green, blue]}\n" + rest
    )
    assert colours.counts() == (1, 0, 6)


@pytest.mark.parametrize("metadata", [None, CAR, {**CAR, "stride": 32}, {**CAR, "task": "detect"}])
def test_six_columns_are_ambiguous(blank, metadata):
    constant_model(blank.path / "model.onnx", np.zeros((CELLS, 6)).tolist(), metadata)
    blank.spec("onnx: model.onnx")
    message = blank.error()
    assert message.startswith("gate.detgate.yaml:2: model.onnx cannot be run")
    assert all(layout in message for layout in LAYOUTS)


@pytest.mark.parametrize(("boxes", "metadata"), [(6, {"end2end": False}), (8, {})])
def test_an_ultralytics_export_with_as_few_boxes_as_a_row_has_values(blank, boxes, metadata):
    rows = [[20, 15, 20, 10, 0.9, 0, 0]] + [[0] * 7] * (boxes - 1)
    metadata = {**ULTRALYTICS, "names": ["car", "bus", "van"], **metadata}
    constant_model(blank.path / "model.onnx", np.transpose(rows).tolist(), metadata)
    blank.spec("onnx: model.onnx", EXACT)
    assert blank.counts() == (1, 0, 0)


def test_small_unlikely_rows_do_not_make_yolov5_look_like_yolox(blank):
    rows = [[20, 15, 20, 10, 0.9, 0.9]] + [[4, 4, 2, 2, 0.001, 0.5]] * CELLS
    constant_model(blank.path / "model.onnx", rows, CAR)
    blank.spec("onnx: model.onnx, layout: yolov5", EXACT)
    assert blank.counts() == (1, 0, 0)


def test_a_yolox_cell_may_answer_for_a_box_far_away(blank):
    blank.image_file("a.png", np.zeros((256, 256), np.uint8))
    blank.project.tables("truth", {"a": ["car 196 156 204 164"]})
    rows = [[25, 20, 0, 0, 0.9, 0.9]] + [[0] * 6] * (32**2 + 16**2 + 8**2 - 1)
    constant_model(blank.path / "model.onnx", rows, CAR, (1, 3, 256, 256))
    blank.spec("onnx: model.onnx, layout: yolox", EXACT)
    assert blank.counts() == (1, 0, 0)


def test_one_class_yolov5_is_known_by_its_anchors(blank):
    rows = [[20, 15, 20, 10, 0.9, 0.9]] + [[0] * 6] * (3 * CELLS - 1)
    constant_model(blank.path / "model.onnx", rows, {**CAR, "stride": 32})
    blank.spec("onnx: model.onnx", EXACT)
    assert blank.counts() == (1, 0, 0)


@pytest.mark.parametrize(
    ("keys", "false_positives"),
    [
        ("layout: yolov8", 2),
        ("layout: yolov8, nms_iou: 0.5", 1),
        ("layout: yolov8, nms_iou: 1", 3),
        ("layout: yolov5", 1),
        ("layout: end-to-end", 3),
        ("layout: end-to-end, nms_iou: 0.5", 1),
    ],
)
def test_nms_is_per_class_at_the_layouts_threshold(blank, keys, false_positives):
    # Beside the hit: cars at IoU 0.82 and 0.6, and a bus in the same place.
    boxes = [(22, 0.8, 0), (20, 0.9, 0), (15, 0.7, 0), (20, 0.6, 1)]
    if "yolov8" in keys:
        rows = np.transpose([[x, 15, 20, 10, s * (1 - bus), s * bus] for x, s, bus in boxes])
    elif "yolov5" in keys:
        rows = np.array([[x, 15, 20, 10, s, 1 - bus, bus] for x, s, bus in boxes])
    else:
        rows = np.array([[x - 10, 10, x + 10, 20, s, bus] for x, s, bus in boxes])
    constant_model(blank.path / "model.onnx", rows.tolist(), {"names": ["car", "bus"]})
    blank.spec(f"onnx: model.onnx, {keys}", f"{EXACT}\nclasses: [car, bus]")
    assert blank.counts() == (1, 0, false_positives)


def test_there_is_no_cap_and_boxes_of_no_area_stay(blank):
    strays = [[x, y, x % 2, 1, 1, 0.7] for x in range(40, 90) for y in range(40, 60, 2)]
    constant_model(blank.path / "model.onnx", [[20, 15, 20, 10, 1, 0.7], *strays], CAR)
    blank.spec("onnx: model.onnx, layout: yolov5, score_floor: 0.7", "min_score: 0.7")
    assert blank.counts() == (1, 0, 500)


def test_the_score_is_objectness_times_class(blank):
    rows = [[20, 15, 20, 10, 0.5, 0.5], [60, 40, 9, 9, 0.9, 0.25], [80, 40, 9, 9, 0.25, 0.9]]
    constant_model(blank.path / "model.onnx", rows, CAR)
    blank.spec("onnx: model.onnx, layout: yolov5")
    assert blank.counts() == (1, 0, 0)


def test_boxes_are_clipped_and_padding_rows_are_not_boxes(blank):
    blank.project.tables("truth", {"a": ["car 0 50 30 64"]})
    rows = [[-9, 50, 30, 80, 0.001, 0], [0] * 6]
    constant_model(blank.path / "model.onnx", rows, {**CAR, "args": {"nms": True}})
    blank.spec("onnx: model.onnx, score_floor: 0", f"{EXACT}\nmin_score: 0")
    assert blank.counts() == (1, 0, 0)
    assert "own cap of 2 boxes" in notes(blank)
    assert "confidence that it was exported with" in notes(blank)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "dtype", "dim", "bright"),
    [("a.png", "u1", 99, 200), ("a.png", "u2", 25_000, 50_000), ("a.tif", "u2", 25_000, 50_000)],
)
def test_grey_and_16_bit_images(lab, channels, name, dtype, dim, bright):
    pixels = np.full((82, 192), dim, dtype)
    pixels[10:30, 20:60] = bright
    lab.image_file(name, pixels)
    lab.project.tables("truth", {"a": [f"{COLOURS[n]} 20 10 60 30" for n in range(channels)]})
    colour_finder(lab.path / "model.onnx", "yolov8", shape=(1, channels, HEIGHT, WIDTH))
    lab.spec("onnx: model.onnx, layout: yolov8, names: [red, green, blue]", EXACT)
    assert lab.counts() == (channels, 0, 0)


AS_STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
LOSSLESS = {
    "jpg": {"quality": 100, "subsampling": 0},
    "png": {},
    "webp": {"lossless": True},
    "tif": {},
    "avif": {"quality": 100, "subsampling": "4:4:4"},
}
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def assert_one_reading(lab, path):
    """The red box is at 20 10 60 30 in an image of 192x82, for the size, a crop and the model."""
    assert read_image_size(path) == (192, 82)
    assert open_upright(path).getchannel("R").point(lambda red: red > 127).getbbox() == (
        20,
        10,
        60,
        30,
    )
    lab.project.tables("truth", {"a": ["red 20 10 60 30"]})
    colour_finder(lab.path / "model.onnx", "yolov8", ULTRALYTICS)
    lab.spec("onnx: model.onnx", EXACT)
    assert lab.counts() == (1, 0, 0)


@pytest.mark.parametrize("suffix", LOSSLESS)
@pytest.mark.parametrize("orientation", AS_STORED)
def test_sizes_crops_and_models_turn_an_image_alike(lab, suffix, orientation):
    if f".{suffix}" not in Image.registered_extensions() or not cv2.haveImageWriter(f"a.{suffix}"):
        pytest.skip(f"this Pillow or OpenCV has no {suffix}")
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = AS_STORED[orientation](painted(192, 82, [(20, 10, 60, 30)]))
    lab.image_file(f"a.{suffix}", stored, exif=exif, **LOSSLESS[suffix])
    assert_one_reading(lab, lab.path / f"images/a.{suffix}")


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
@pytest.mark.parametrize("exif", [b"", b"Exif\0\0II*\0\x08\0\0\0\0\0", b"Exif\0\0broken"])
def test_an_orientation_that_is_only_in_xmp_turns_nothing(lab, suffix, exif):
    pixels = painted(192, 82, [(20, 10, 60, 30)])
    lab.image_file(f"a.{suffix}", pixels, exif=exif, xmp=XMP, **LOSSLESS[suffix])
    assert_one_reading(lab, lab.path / f"images/a.{suffix}")


def test_an_image_of_another_size_than_stated_is_an_error(blank):
    image = {"id": 1, "file_name": "a.png", "width": 2 * WIDTH, "height": 2 * HEIGHT}
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 10]}
    truth = {"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "car"}]}
    blank.project.write("truth.json", truth)
    constant_model(blank.path / "model.onnx", [[10, 10, 30, 20, 0.9, 0]], {**CAR, "end2end": True})
    blank.project.spec("""
        truth: {format: coco, path: truth.json}
        predictions: {onnx: model.onnx, images: images}
        min_score: 0.25
        gates: [{max_misses: 0}]
    """)
    assert "images/a.png is 96x64 when upright, not 192x128" in blank.error()


@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_cut_off_image_is_an_error(colours, suffix, kept):
    colours.image_file(f"cut.{suffix}", np.random.default_rng(0).integers(0, 255, (90, 90), "u1"))
    colours.project.tables("truth", {"cut": []})
    path = colours.path / f"images/cut.{suffix}"
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    colour_finder(colours.path / "model.onnx", "yolov8", ULTRALYTICS)
    colours.spec("onnx: model.onnx")
    assert colours.error().startswith(f"images/cut.{suffix}: ")


@pytest.mark.parametrize(
    ("layout", "rows", "words"),
    [
        ("end-to-end", [[10, 10, 30, 20, 0.9, 0], [0, 0, 0, 0, np.nan, 0]], "NaN"),
        ("end-to-end", [[10, 10, 30, 20, 0.9, 0.8]], "class id"),
        ("end-to-end", [[0.2, 0.2, 0.3, 0.4, 0.9, 0]], "fractions of the image"),
        ("end-to-end", [[10, 10, 30, 20, 0.9, 0, 0]], "should be [batch, boxes, 6]"),
        ("end-to-end", [10, 10, 30, 20, 0.9, 0], "should be [batch, boxes, 6]"),
        ("yolov5", [[20, 15, 20, 10, 4.2, 0.9]], "not a probability"),
        ("yolov5", [[20, 15, 20, 10, 0.9, 0.9, 0.1]], "its metadata has 1 name"),
        ("yolov5", [[0.6, 0.7, 1.6, 1.5, 0.9, 0.9]] * CELLS, "the layout may be yolox"),
        ("yolov8", [[20, 15, 20, 10, 0.9]], "should be [batch, 4 + classes, boxes]"),
        ("yolox", [[0, 0, 1, 1, 0.9, 0.9]], "give 126 rows"),
        ("yolox", [[20, 15, 20, 10, 0.9, 0.9]] * CELLS, "already decoded"),
        ("yolox", [[40, 30, 3, 3, 0.9, 0.9]] + [[0] * 6] * (CELLS - 1), "already decoded"),
        ("yolox", [[20, 15, 900, 10, 0.9, 0.9]] + [[0] * 6] * (CELLS - 1), "already decoded"),
    ],
)
def test_an_output_that_does_not_fit_is_an_error(blank, layout, rows, words):
    constant_model(blank.path / "model.onnx", rows, CAR)
    blank.spec(f"onnx: model.onnx, layout: {layout}")
    message = blank.error()
    assert message.startswith("images/a.png: the output of model.onnx")
    assert words in message


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ("", {"metadata": {"task": "obb"}}, "its task is 'obb'"),
        ("", {"metadata": {"head": "RTDETRDecoder"}}, "says detr, not yolov5"),
        ("", {"metadata": {"description": "Ultralytics rt-detr-l model"}}, "says detr, not"),
        ("", {"metadata": {"end2end": True}}, "says end-to-end, not yolov5"),
        ("", {"metadata": {"names": "car, bus"}}, "neither a list nor a map"),
        ("", {"shape": (1, HEIGHT, WIDTH, 3)}, "[batch, 1 or 3, height, width]"),
        ("", {"shape": (3, HEIGHT, WIDTH)}, "not one batch of images"),
        ("", {"shape": (1, 3, "height", "width")}, "State `input_size"),
        ("input_size: [64, 96]", {}, "fixed at 96x64"),
        ("providers: [CUDAExecutionProvider, CPUExecutionProvider]", {}, "asks for 'CUDAExec"),
    ],
)
def test_a_model_that_we_cannot_run_rightly_is_refused(blank, keys, options, words):
    constant_model(blank.path / "model.onnx", [[20, 15, 20, 10, 0.9, 0.9]], **options)
    blank.spec(f"onnx: model.onnx, layout: yolov5, {keys}")
    assert words in blank.error()


def test_a_provider_that_is_built_in_but_does_not_start_is_an_error(blank, monkeypatch):
    gpu = "CUDAExecutionProvider"
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [gpu])
    constant_model(blank.path / "model.onnx", [[20, 15, 20, 10, 0.9, 0.9]], CAR)
    blank.spec(f"onnx: model.onnx, layout: yolov5, providers: {gpu}")
    with pytest.warns(UserWarning, match=gpu):
        assert "could start only 'CPUExecutionProvider'" in blank.error()


def test_another_provider_than_the_cpu_gets_one_run_at_a_time(colours, monkeypatch):
    gpu, busy = "DmlExecutionProvider", threading.Lock()

    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, settings, **options):
            super().__init__(path, settings, providers=["CPUExecutionProvider"])

        def get_providers(self):
            return [gpu]

        def run(self, *arguments):
            assert busy.acquire(blocking=False)
            time.sleep(0.05)  # The other threads arrive meanwhile.
            busy.release()
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [gpu])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    colour_finder(colours.path / "model.onnx", "yolov8", ULTRALYTICS)
    colours.spec(f"onnx: model.onnx, providers: {gpu}", EXACT)
    assert colours.counts() == (7, 0, 0)


def test_a_missing_or_broken_model_or_extra_is_an_error(blank, monkeypatch):
    blank.spec("onnx: model.onnx")
    assert "gate.detgate.yaml:2: model.onnx: cannot be read" in blank.error()
    blank.project.write("model.onnx", "version https://git-lfs.github.com/spec/v1")
    assert "onnxruntime cannot load model.onnx" in blank.error()
    monkeypatch.setattr(cv2, "getVersionMajor", lambda: 3)
    assert "Upgrade it to 4.11" in blank.error()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install '.[onnx]'" in blank.error()


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        ("min_score: 0", 4),
        ("min_score: {car: 0.5, bus: 0.009}", 4),
        ("min_score: 0.2\nbaseline: {onnx: old.onnx, score_floor: 0.3}", 4),
        ("min_score: 0.2\nbaseline: {onnx: old.onnx, min_score: 0.001}", 5),
    ],
)
def test_a_min_score_below_the_floor_is_a_spec_error(blank, rest, line):
    blank.spec("onnx: model.onnx", rest)
    with pytest.raises(SpecError, match=rf"yaml:{line}: `min_score` \S+ is below .*score_floor"):
        blank.project.evaluate()


@pytest.fixture
def inferences(monkeypatch):
    """The tensors that the model was fed."""
    fed = []
    run = onnxruntime.InferenceSession.run

    def recording(session, outputs, inputs):
        fed.append(inputs["images"])
        return run(session, outputs, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", recording)
    return fed


@pytest.mark.parametrize(
    ("layout", "rows", "colour", "white"),
    [("yolov8", slice(11, 52), [10, 20, 30], 255), ("yolox", slice(0, 40), [30, 20, 10], 1)],
)
def test_the_image_is_padded_as_in_training(blank, inferences, layout, rows, colour, white):
    blank.image_file("a.png", np.full((127, 300, 3), [10, 20, 30], np.uint8))  # To 96 by 40.64.
    colour_finder(blank.path / "model.onnx", layout)
    blank.spec(f"onnx: model.onnx, layout: {layout}")
    blank.project.evaluate()
    expected = np.full((HEIGHT, WIDTH, 3), 114)
    expected[rows] = colour
    np.testing.assert_allclose(inferences[0][0].transpose(1, 2, 0), expected / white, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 3, HEIGHT, WIDTH), (2, 3, HEIGHT, WIDTH)])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_frames_come_back_in_order_though_they_share_a_buffer(tmp_path, shape, depth):
    colour_finder(tmp_path / "model.onnx", "yolov8", ULTRALYTICS, shape)
    options = OnnxOptions(None, None, False, None, None, 0.01, ("CPUExecutionProvider",))
    buffer, pulled = np.zeros((HEIGHT, WIDTH, 3), depth), []

    def frames():
        for x in range(51):
            buffer[:] = painted(WIDTH, HEIGHT, [(x, 5, x + 9, 22)]) * depth(
                np.iinfo(depth).max // 255
            )
            pulled.append(x)
            yield Frame(buffer, tmp_path, x)

    for x, found in enumerate(load_onnx(tmp_path / "model.onnx", options).detect(frames())):
        assert found.table.tolist() == [[x, 5, x + 9, 22, 0.8, 0]]
        assert len(pulled) < x + 20
    assert x == 50


def test_float32_noise_does_not_move_a_box_to_another_size(blank):
    rows = [[10, 10, 30, 20, 0.9, 0], [60.3, 40, 70.3, 45, 0.9, 0]]
    assert float(np.float32(70.3)) - float(np.float32(60.3)) > 10 + 1e-6
    constant_model(blank.path / "model.onnx", rows, {**CAR, "end2end": True})
    sizes = "sizes: {small: {max_side: 10}, large: rest}"
    blank.spec("onnx: model.onnx", f"{sizes}\ngates: [{{size: small, max_false_positives: 0}}]")
    assert blank.project.evaluate().gates[0].value == 1


def test_a_second_output_such_as_masks_is_refused(blank):
    path = blank.path / "model.onnx"
    constant_model(path, [[10, 10, 30, 20, 0.9, 0]], {**CAR, "end2end": True})
    model = onnx.load(path)
    model.graph.node.append(onnx.helper.make_node("Identity", ["images"], ["masks"]))
    model.graph.output.append(onnx.ValueInfoProto(name="masks", type=model.graph.input[0].type))
    onnx.save(model, path)
    blank.spec("onnx: model.onnx")
    assert "not one table of boxes" in blank.error()


def test_a_worker_with_another_model_file_is_an_error(colours):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, *arguments):
            if not swapped.exists():
                colour_finder(swapped, "yolov8", {**ULTRALYTICS, "version": "older"})
                shutil.copy(swapped, colours.path / "model.onnx")
            return super().submit(*arguments)

    swapped = colours.path / "older.onnx"
    colour_finder(colours.path / "model.onnx", "yolov8", ULTRALYTICS)
    colours.spec("onnx: model.onnx, executor: pool")
    with Elsewhere(1) as pool:
        assert "every worker has the same file" in colours.error(pool=pool)


def test_the_cache_goes_by_content_settings_and_runtime(colours, inferences, monkeypatch):
    def run_with(keys):
        inferences.clear()
        colours.spec(keys)
        colours.project.run().assert_outcomes(passed=2)
        return len(inferences)

    colour_finder(colours.path / "model.onnx", "yolov8", ULTRALYTICS)
    assert run_with("onnx: model.onnx") == 3
    (colours.path / "model.onnx").rename(colours.path / "moved.onnx")
    for old, new in [("images/wide.png", "images/far.png"), ("truth/wide.txt", "truth/far.txt")]:
        (colours.path / old).rename(colours.path / new)
    assert run_with("onnx: moved.onnx") == 0
    assert run_with("onnx: moved.onnx, nms_iou: 0.5") == 3
    assert run_with("onnx: moved.onnx, score_floor: 0.1") == 3
    assert run_with("onnx: moved.onnx") == 0
    upgraded = SimpleNamespace(version="99.0")
    monkeypatch.setattr(importlib.metadata.Distribution, "at", lambda record: upgraded)
    assert run_with("onnx: moved.onnx") == 3


@pytest.mark.parametrize("folder", ["", "long" * 40 + "-"])
def test_changed_external_weights_are_not_served_stale(blank, folder):
    def export(x):
        weights = blank.path / f"{folder}weights.bin"
        weights.unlink(missing_ok=True)
        external = {"save_as_external_data": True, "location": weights.name, "size_threshold": 100}
        rows = [[x, 10, x + 20, 20, 0.9, 0]] + [[0] * 6] * 20
        constant_model(blank.path / "model.onnx", rows, {**CAR, "end2end": True}, **external)
        return (blank.path / "model.onnx").read_bytes()

    blank.spec("onnx: model.onnx")
    graph = export(10)
    blank.project.run().assert_outcomes(passed=2)
    assert export(60) == graph
    blank.project.run().assert_outcomes(failed=2)


def test_a_cached_rerun_reports_the_same_without_the_runtime(colours):
    colour_finder(colours.path / "model.onnx", "yolov8", ULTRALYTICS)
    colours.spec("onnx: model.onnx")
    colours.project.write(
        "conftest.py",
        """
        import sys

        def pytest_unconfigure():
            print("imported:", sorted({"onnxruntime", "cv2"} & set(sys.modules)))
        """,
    )
    colours.project.run("--detgate-json=first.json").assert_outcomes(passed=2)
    rerun = colours.project.pytester.runpytest_subprocess("--detgate-json=second.json")
    rerun.assert_outcomes(passed=2)
    assert "imported: []" in rerun.outlines
    first, second = ((colours.path / name).read_text() for name in ("first.json", "second.json"))
    fresh, cached = (json.loads(text)["specs"][0] for text in (first, second))
    assert [spec.pop("record")["models"][0]["from_cache"] > 0 for spec in (fresh, cached)] == [
        False,
        True,
    ]
    assert fresh == cached
    assert "nms_iou 0.7, score_floor 0.01, no cap" in second


def test_reversed_corners_show_even_outside_the_image(blank):
    constant_model(blank.path / "model.onnx", [[300, 10, 200, 20, 0.9, 0]], CAR)
    blank.spec("onnx: model.onnx, layout: end-to-end")
    message = blank.error()
    assert message.startswith("images/a.png: the box runs from")
    assert "the ONNX model's `layout`" in message


@pytest.mark.parametrize(("layout", "outcome"), [("yolov5", "passed"), ("end-to-end", "error")])
def test_only_a_graph_with_its_own_threshold_can_be_cut(blank, layout, outcome):
    corners = [(4 * n, 0, 4 * n + 3, 3) for n in range(20)]
    scores = np.linspace(0.85, 0.9, len(corners))
    rows = [
        [x1 + 1.5, 1.5, 3, 3, score, 1] if layout == "yolov5" else [x1, y1, x2, y2, score, 0]
        for (x1, y1, x2, y2), score in zip(corners, scores, strict=True)
    ]
    constant_model(blank.path / "model.onnx", rows)
    blank.project.tables("truth", {"a": [f"car {' '.join(map(str, box))}" for box in corners]})
    blank.spec(f"onnx: model.onnx, layout: {layout}, names: [car]")
    assert {gate.outcome for gate in blank.project.evaluate().gates} == {outcome}
