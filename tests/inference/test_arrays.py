"""`input: array` and `transform`."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from PIL import Image

from pytest_detgate.core.errors import SpecError
from tests.inference.graphs import HEIGHT, WIDTH, colour_finder

TRUTH = "truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2], images: images}"
CONFTEST = """
    import numpy as np

    def find_red(pixels):
        log("seen", pixels.max())
        return [[10, 10, 30, 20, 0.9, "car"]] * int(pixels[15, 20, 0] > 150)

    @pytest.fixture(scope="session")
    def model():
        return find_red

    def scaled(gain):
        return lambda pixels: (pixels * gain).astype(np.uint8)

    @pytest.fixture(scope="session")
    def dim():
        return scaled(float(os.environ.get("GAIN", 0.9)))

    @pytest.fixture(scope="session")
    def dark():
        return scaled(0.61)
"""


@pytest.fixture
def lab(lab):
    names = [f"{number:02}" for number in range(12)]
    lab.cars(*names)
    for number, name in enumerate(names):
        pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        pixels[10:20, 10:30, 0] = 240 + number
        lab.image_file(f"{name}.png", pixels)
    lab.conftest(CONFTEST)
    return lab


@pytest.fixture
def onnx_model(lab):
    pytest.importorskip("onnxruntime")
    colour_finder(lab.path / "model.onnx", "yolov8", {"names": ["car", "green", "blue"]})
    return "onnx: model.onnx"


@pytest.fixture(params=["fixture", "onnx"])
def model(request):
    is_onnx = request.param == "onnx"
    return request.getfixturevalue("onnx_model") if is_onnx else "fixture: model"


def given(lab, name, bitmap, **options):
    """Gives the array that a model gets for one image."""
    for old in [*lab.path.glob("images/*"), *lab.path.glob("truth/*")]:
        old.unlink()
    lab.project.tables("truth", {"a": []})
    bitmap.save(lab.path / "images" / name, **options)
    lab.spec("fixture: model, input: array", "classes: [car]\ngates: [{max_false_positives: 0}]")
    arrays = []
    lab.counts(model=lambda pixels: arrays.append(pixels) or [])
    return arrays[0]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA", "1"])
def test_an_array_is_rgb_and_may_be_written_to(lab, mode):
    bitmap = Image.new("RGB", (6, 4), (255, 153, 0)).convert(mode)
    pixels = given(lab, "a.png", bitmap)
    assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == ((4, 6, 3), np.uint8, True)
    assert pixels.tolist() == np.asarray(bitmap.convert("RGB")).tolist()


def test_an_array_is_upright(lab):
    stored, tags = np.arange(72, dtype=np.uint8).reshape(4, 6, 3), Image.Exif()
    tags[0x0112] = 6
    pixels = given(lab, "a.png", Image.fromarray(stored), exif=tags)
    assert pixels.tolist() == np.rot90(stored, -1).tolist()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bit_grey_keeps_its_depth(lab, name):
    heat = np.arange(24, dtype=np.uint16).reshape(4, 6) + 8000
    pixels = given(lab, name, Image.fromarray(heat))
    assert (pixels.dtype, pixels.tolist()) == (np.uint16, np.dstack([heat] * 3).tolist())


def test_images_that_give_no_array_are_errors(lab):
    lab.spec("fixture: model, input: array")
    (lab.path / "images/03.png").write_bytes((lab.path / "images/03.png").read_bytes()[:90])
    assert "03.png: cannot be read as an image" in lab.error(model=lambda pixels: [])
    (lab.path / "images/03.png").unlink()
    lab.image_file("03.tif", np.ones((4, 6), np.float32))
    assert "03.tif: cannot be given as an array" in lab.error(model=lambda pixels: [])


def test_paths_and_arrays_share_no_results(lab):
    lab.spec(
        "fixture: model, input: array",
        "baseline: {fixture: model}\ngates: [{max_false_positives_increase: 0}]",
    )
    car = [[10, 10, 30, 20, 0.9, "car"]]
    fixtures = {"model": lambda given: car * (2 if isinstance(given, np.ndarray) else 1)}
    assert lab.project.evaluate(fixtures=fixtures).gates[0].value == 12


def test_each_candidate_has_its_own_results_in_every_run(lab, model):
    clean = f"{model}, input: array" if "fixture" in model else model
    lab.project.spec(f"""
        {TRUTH}
        candidates:
          dim: {{{model}, transform: dim, depends_on: conftest.py}}
          dark: {{{model}, transform: dark, depends_on: conftest.py}}
          clean: {{{clean}}}
        baseline: {{{clean}}}
        min_score: 0.25
        gates: [{{max_misses_increase: 0}}]
    """)
    for _ in range(2):
        result = lab.project.run()
        result.assert_outcomes(passed=2, failed=1)
        result.stdout.fnmatch_lines(["FAILED *::dark::*"])
    result.stdout.fnmatch_lines(["*after transform dark*"])


def test_a_changed_transform_discards_the_cache_even_if_the_checked_boxes_agree(
    lab, model, monkeypatch
):
    lab.spec(f"{model}, transform: dim, depends_on: conftest.py")
    for cached in ("0", "1[01]"):
        lab.project.run().stdout.fnmatch_lines([f"* {cached} of 12 results from the cache*"])
    monkeypatch.setenv("GAIN", "0.8")
    result = lab.project.run()
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["* 0 of 12 results from the cache*"])


def test_without_depends_on_a_transforms_results_are_not_kept(lab, model):
    lab.spec(f"{model}, transform: dim")
    for _ in range(2):
        assert "1 of 12 results" not in (out := lab.project.run().stdout.str())
        assert "10 of 12 results" not in out


def test_a_transform_that_changes_nothing_gives_the_clean_results(lab, onnx_model):
    noise = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    (lab.path / "images/00.png").unlink()
    lab.image_file("00.jpg", noise)
    lab.image_file("01.png", noise[..., 0].astype(np.uint16) * 200)
    runs = []
    for keys in (onnx_model, f"{onnx_model}, transform: same"):
        lab.spec(keys, "classes: [car, green, blue]")
        runs.append(lab.project.evaluate(fixtures={"same": lambda pixels: pixels}).mistakes)
    assert runs[0] == runs[1] != []


def test_a_transform_runs_on_the_executor(lab, onnx_model):
    lab.spec(f"{onnx_model}, transform: dark, executor: pool")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert lab.counts(dark=lambda pixels: pixels // 2, pool=pool) == (0, 12, 0)
        assert lab.counts(dark=lambda pixels: pixels, pool=pool) == (12, 0, 0)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda pixels: pixels[1:], "returned an array of uint8 with shape (63, 96, 3)"),
        (lambda pixels: pixels * 0.5, "returned an array of float64"),
        (lambda pixels: {"image": pixels}, "returned a dict"),
        (lambda pixels: None, "returned None"),
        (lambda pixels: 1 / 0, "00.png: the transform 'change' raised ZeroDivisionError"),
        (lambda pixels: pytest.skip("later"), "the transform 'change' raised Skipped"),
        (0.5, "the fixture 'change' must return a callable"),
    ],
)
def test_a_transform_that_fails_is_an_error(lab, model, transform, message):
    lab.spec(f"{model}, transform: change")
    assert message in lab.error(model=lambda pixels: [], change=transform)


def test_an_unknown_transform_is_an_error_at_its_line(lab):
    lab.spec("fixture: model, transform: fog")
    result = lab.project.run()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["*gate.detgate.yaml:2: there is no fixture 'fog'*"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("fixture: a, transform: b, input: path", "use `input: array`"),
        ("onnx: a.onnx, input: array", "`input` cannot be used with `onnx`"),
        ("onnx: a.onnx, depends_on: b", "`depends_on` does nothing for `onnx`"),
        ("format: coco, path: a.json, transform: b", "`transform` cannot be used with `format`"),
    ],
)
def test_mistakes_in_the_spec(lab, keys, message):
    lab.spec(keys)
    with pytest.raises(SpecError, match=message):
        lab.project.evaluate()
