"""Each DETR family gets its own pre-processing and scoring, on small synthetic graphs."""

import json

import numpy as np
import pytest
from onnx import TensorProto

from pytest_detgate.core.errors import SpecError
from tests.inference.graphs import HEIGHT, WIDTH, constant_model, scored_model

onnxruntime = pytest.importorskip("onnxruntime")

CAR, OTHER = [0.2, 0.3, 0.2, 0.2], [0.7, 0.7, 0.1, 0.1]  # The car is at 20 10 60 20.
NO = -20
DYNAMIC = ("batch", 3, "height", "width")
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
ULTRALYTICS = {"task": "detect", "head": "RTDETRDecoder", "names": {0: "car", 1: "bus"}}


@pytest.fixture
def lab(lab):
    """One image of another shape than the network's input, with one car."""
    lab.image_file("a.png", np.full((50, 200, 3), [10, 20, 30], np.uint8))
    lab.project.tables("truth", {"a": ["car 20 10 60 20"]})
    return lab


@pytest.fixture
def fed(monkeypatch):
    """The inputs of the model's last run, by name."""
    last, run = {}, onnxruntime.InferenceSession.run

    def recording(session, outputs, inputs):
        last.update(inputs)
        return run(session, outputs, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", recording)
    return last


def use(lab, keys, outputs=None, min_score=0.25, **options):
    outputs = {"logits": [[5, NO, NO]], "pred_boxes": [CAR]} if outputs is None else outputs
    constant_model(lab.path / "model.onnx", outputs, **options)
    rest = f"match: {{iou: 0.999}}\nclasses: [car, bus]\nmin_score: {min_score}"
    lab.spec(f"onnx: model.onnx, {keys}", rest)


def family(name):
    return f"layout: detr, family: {name}, names: [car, bus, van]"


def rf_detr(**changes):
    """Gives metadata as RF-DETR's exporter writes it."""
    written = {
        "schema_version": 1,
        "task": "detect",
        "variant": None,
        "means": IMAGENET[0],
        "stds": IMAGENET[1],
        "resize_antialias": False,
        "class_id_to_name": {"1": "car", "3": "bus"},
        "num_select": 300,
    }
    return {"rfdetr_inference": json.dumps(written | changes)}


@pytest.mark.parametrize(
    ("name", "min_score", "counts"),
    [
        ("detr", 0.01, (1, 0, 1)),
        ("detr", 0.66, (1, 0, 0)),  # Softmax gives the car 0.665.
        ("detr", 0.67, (0, 1, 0)),
        ("rt-detr", 0.88, (1, 0, 0)),  # A sigmoid gives the car 0.881, and the bus 0.731.
        ("rt-detr", 0.89, (0, 1, 0)),
        ("rf-detr", 0.73, (1, 0, 1)),
        ("rf-detr", 0.01, (1, 0, 1)),  # Two queries allow only the two best pairs.
    ],
)
def test_each_family_scores_in_its_own_way(lab, name, min_score, counts):
    outputs = {"logits": [[2, 1, 0], [-2, -3, 0.5]], "pred_boxes": [CAR, OTHER]}
    use(lab, family(name), outputs, min_score)
    assert lab.counts() == counts


def test_log_probabilities_are_logits_too(lab):
    use(lab, family("detr"), {"logits": np.log([[0.7, 0.2, 0.1]]), "pred_boxes": [CAR]}, 0.69)
    assert lab.counts() == (1, 0, 0)


def test_extreme_logits_do_not_overflow(lab):
    for name in ("detr", "rt-detr"):
        use(lab, family(name), {"logits": [[9e3, -9e3, -9e3]], "pred_boxes": [CAR]}, min_score=1)
        assert lab.counts() == (1, 0, 0)


@pytest.mark.parametrize(
    ("keys", "metadata", "means", "deviations"),
    [
        (family("detr"), None, *IMAGENET),
        (family("rt-detr"), None, 0, 1),
        (family("rf-detr"), None, *IMAGENET),
        ("", rf_detr(means=[0.5] * 3, stds=[0.25] * 3), 0.5, 0.25),
    ],
)
def test_the_image_is_stretched_and_normalized(lab, fed, keys, metadata, means, deviations):
    use(lab, keys, metadata=metadata)
    lab.project.evaluate()
    expected = (np.full((HEIGHT, WIDTH, 3), [10, 20, 30]) / 255 - means) / deviations
    np.testing.assert_allclose(fed["images"][0].transpose(1, 2, 0), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("keys", "options", "white", "row"),
    [
        (family("detr"), {}, 0.229, 56),
        (family("rt-detr"), {}, 1, 56),
        (family("rf-detr"), {}, 0.229, 127.5),
        ("", {"metadata": rf_detr()}, 0.229, 127.5),
        ("", {"metadata": rf_detr(resize_antialias=True)}, 0.229, 56),
        ("", {"metadata": ULTRALYTICS, "outputs": [[*CAR, 0.9, 0]]}, 1, 128),
    ],
)
def test_each_family_resizes_as_in_training(lab, fed, keys, options, white, row):
    """Shrunk to a quarter, a thin line is spread by antialiasing, and halved without it."""
    pixels = np.zeros((HEIGHT, 4 * WIDTH), np.uint8)
    pixels[:, 41] = 255
    lab.image_file("a.png", pixels)
    use(lab, keys, **options)
    lab.project.evaluate()
    red = fed["images"][0, 0, 0]
    assert (red[10] - red[50]) * white * 255 == pytest.approx(row, abs=0.01)


@pytest.mark.parametrize(
    ("size", "keys", "expected"),
    [
        ((640, 480), "", (1066, 800)),
        ((375, 500), "", (800, 1066)),
        ((200, 50), "", (1333, 333)),
        ((1000, 800), "", (1000, 800)),
        ((640, 480), "input_size: [96, 64]", (96, 64)),
    ],
)
def test_a_dynamic_detr_takes_each_image_at_its_own_size(lab, fed, size, keys, expected):
    lab.image_file("a.png", np.zeros(size[::-1], np.uint8))
    box = np.multiply([0.1, 0.2, 0.3, 0.4], size * 2)
    lab.project.tables("truth", {"a": ["car {:g} {:g} {:g} {:g}".format(*box)]})
    mask = ("pixel_mask", TensorProto.INT64, ["batch", "height", "width"])
    use(lab, f"{family('detr')}, {keys}", shape=DYNAMIC, extra_inputs=[mask])
    assert lab.counts() == (1, 0, 0)
    assert fed["images"].shape[2:] == fed["pixel_mask"].shape[1:] == expected[::-1]
    assert fed["pixel_mask"].all()


@pytest.mark.parametrize("dtype", [TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT])
def test_a_mask_may_have_a_size_and_type_of_its_own(lab, dtype):
    use(lab, family("detr"), extra_inputs=[("pixel_mask", dtype, ["batch", 32, 32])])
    assert lab.counts() == (1, 0, 0)


@pytest.mark.parametrize(
    "outputs",
    [
        {"dets": [CAR], "labels": [[5, NO, NO, NO]]},
        {"pred_logits": [[5, NO, NO, NO]], "pred_boxes": [CAR]},
        {"logits": [[5, NO]], "pred_boxes": [CAR], "last_hidden_state": [[0] * 4]},
        {"scores": [[5, NO]], "1234": [CAR]},
    ],
)
def test_outputs_are_known_by_name_or_else_by_shape(lab, outputs):
    use(lab, family("rf-detr"), outputs)
    assert lab.counts() == (1, 0, 0)


def test_a_fixed_batch_of_half_precision(lab):
    outputs = {"logits": [[5, NO]], "pred_boxes": [[0.25, 0.5, 0.25, 0.5]]}
    lab.project.tables("truth", {"a": ["car 25 12.5 75 37.5"]})
    use(lab, family("rt-detr"), outputs, shape=(2, 3, HEIGHT, WIDTH), dtype=TensorProto.FLOAT16)
    assert lab.counts() == (1, 0, 0)


def test_rt_detrs_own_export_scores_and_scales_by_itself(lab):
    use(lab, family("rt-detr"))
    boxes = [[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0.6, 0.6], [0.7, 0.7, 0.8, 0.8]]
    scored_model(lab.path / "model.onnx", boxes, [0.9, 0.3, 0.2], [0, 1, 0])
    assert lab.counts() == (1, 0, 1)


@pytest.mark.parametrize(
    "rows",
    [
        [[*CAR, 0.9, 0], [*CAR, 0.8, 1], [*OTHER, 0.1, 1]],
        [[*CAR, 0.9, 0.8], [*OTHER, 0.1, 0.7], [*OTHER, 0, 0]],
    ],
)
def test_ultralytics_rt_detr_needs_no_key_in_either_of_its_forms(lab, rows):
    use(lab, "", rows, metadata=ULTRALYTICS | {"end2end": True})
    assert lab.counts() == (1, 0, 1)
    assert "layout detr, family rt-detr, input 96x64" in " ".join(lab.project.evaluate().notes)


@pytest.mark.parametrize(("pairs", "counts"), [(1, (0, 1, 0)), (2, (1, 0, 0)), (300, (1, 0, 1))])
def test_rf_detrs_metadata_gives_the_names_and_the_cap(lab, pairs, counts):
    outputs = {"dets": [CAR], "labels": [[NO, 2, 3, 1]]}  # The best logit has no name.
    use(lab, "", outputs, min_score=0.5, metadata=rf_detr(num_select=pairs))
    assert lab.counts() == counts


@pytest.mark.parametrize(("keys", "class_id"), [("names: config.json", 3), ("first_id: 1", 2)])
def test_class_ids_are_not_guessed_from_the_truth(lab, keys, class_id):
    truth = {
        "images": [{"id": 1, "file_name": "a.png", "width": 200, "height": 50}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 3, "bbox": [20, 10, 40, 10]}],
        "categories": [{"id": 1, "name": "bus"}, {"id": 3, "name": "car"}],
    }
    lab.project.write("truth.json", truth)
    lab.project.write("config.json", {"id2label": dict(enumerate(["N/A", "bus", "N/A", "car"]))})
    logits = [5 if number == class_id else NO for number in range(5)]
    constant_model(lab.path / "model.onnx", {"logits": [logits], "pred_boxes": [CAR]})
    spec = """
        truth: {format: coco, path: truth.json, images: images}
        predictions: {onnx: model.onnx, layout: detr, family: detr, %s}
        min_score: 0.25
        gates: [{max_misses: 0}]
    """
    lab.project.spec(spec % "")
    assert "Set `names`, for example to the model's config.json" in lab.error()
    lab.project.spec(spec % keys)
    assert lab.counts() == (1, 0, 0)


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ("", {}, "state `layout: detr`"),
        ("layout: detr", {}, "State `family`: detr, rt-detr or rf-detr"),
        (family("detr"), {"metadata": rf_detr()}, "says rf-detr, not detr. Remove `family`"),
        ("", {"metadata": rf_detr(task="segment")}, "its task is 'segment'"),
        ("", {"metadata": rf_detr(schema_version=2)}, "'rfdetr_inference' is not as"),
        ("", {"metadata": {"rfdetr_inference": "{"}}, "'rfdetr_inference' is not as"),
        (family("rt-detr"), {"shape": DYNAMIC}, "State `input_size"),
        (family("detr"), {"shape": (2, 3, "height", "width")}, "State `input_size"),
        (
            family("detr"),
            {"extra_inputs": [("input_ids", TensorProto.INT64, [1, 7])]},
            "not one batch of images",
        ),
    ],
)
def test_a_doubt_about_the_graph_is_an_error(lab, keys, options, words):
    use(lab, keys, **options)
    assert words in lab.error()


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({"first": [CAR], "second": [[5, NO, NO, NO]]}, "Name these two"),
        ({"dets": [CAR], "labels": [[5, NO]], "masks": [[[0]]]}, "Name these two"),
        ({"boxes": [CAR], "labels": [0], "scores": [0.9]}, "Name these two"),
        ([[*CAR, 5, NO]], "Name these two"),
        ({"dets": [[*CAR, 0.9]], "labels": [0]}, "it should be boxes [batch, queries, 4]"),
        ({"dets": [CAR], "labels": [[5, NO]] * 2}, "it should be boxes [batch, queries, 4]"),
        ({"dets": [CAR], "labels": [[0.9, 0.1]]}, "they are scores already"),
        ({"dets": [[40, 15, 40, 10]], "labels": [[5, NO]]}, "its boxes are in pixels"),
        ({"dets": [CAR] * 3, "labels": [[2, -4], [-3, -7], [-6, -4]]}, "it may be rt-detr"),
        ({"dets": [CAR], "labels": [[5]]}, "it has one logit"),
        ({"dets": [CAR], "labels": [[5, np.nan]]}, "NaN"),
    ],
)
def test_outputs_that_do_not_fit_are_an_error(lab, outputs, words):
    use(lab, family("detr"), outputs)
    assert words in lab.error()


def test_family_needs_its_layout(lab):
    use(lab, "layout: yolov8, family: detr")
    with pytest.raises(SpecError, match="`family` does nothing without `layout: detr`"):
        lab.project.evaluate()


def test_another_family_does_not_get_the_cached_results(lab):
    outputs = {"logits": [[2, 1, 0], [NO, NO, 0]], "pred_boxes": [CAR, OTHER]}
    use(lab, family("detr"), outputs)
    lab.project.run().assert_outcomes(passed=2)
    use(lab, family("rt-detr"), outputs)
    lab.project.run().assert_outcomes(passed=1, failed=1)
