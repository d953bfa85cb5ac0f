import json

import pytest

from pytest_detgate.formats.recognition import formats_at
from tests.formats.samples import plus

LABEL_STUDIO = "{format: label-studio, path: truth.json}"
LABEL_STUDIO_OUT = "{format: label-studio, path: out.json}"
RECTANGLE = {"x": 10, "y": 20, "width": 30, "height": 10}


def result(kind="rectanglelabels", shape=RECTANGLE, labels=("uav",), **more):
    """A result on an image of 200x100."""
    value = {**shape, kind: list(labels)} if labels else shape
    size = {"original_width": 200, "original_height": 100}
    return {"type": kind, "from_name": kind, "to_name": "image", "value": value, **size, **more}


def task(*results, image="/data/upload/3/0a1b2c3d-a.jpg", key="annotations", **more):
    return {"data": {"image": image}, key: [{"result": list(results)}], **more}


@pytest.mark.parametrize(
    ("results", "box"),
    [
        ([result()], "20 20 80 30"),
        ([result(shape=RECTANGLE | {"rotation": 90})], "10 20 20 80"),
        ([result(shape=RECTANGLE | {"rotation": 330})], "20 -10 76.96 28.66"),
        ([result(image_rotation=90)], "20 20 80 30"),
        ([result("polygonlabels", {"points": [[10, 20], [40, 25], [20, 30]]})], "20 20 80 30"),
        (
            [
                result(
                    "ellipselabels", {"x": 50, "y": 50, "radiusX": 10, "radiusY": 5, "rotation": 90}
                )
            ],
            "95 30 105 70",
        ),
        ([result("rectangle", labels=(), id="r"), result("labels", id="r")], "20 20 80 30"),
        ([result(id="r"), result("choices", labels=["far"], id="r")], "20 20 80 30"),
        ([result("choices", {}, ["night"]), {"type": "relation"}, result()], "20 20 80 30"),
    ],
)
def test_regions(data, results, box):
    loaded = data.write({"truth.json": [task(*results)]}).read(LABEL_STUDIO)
    assert loaded.truths == [f"a uav {box}"]
    assert loaded.set.images.size.tolist() == [[200, 100]]


def test_two_regions_that_a_script_gave_one_id(data):
    data.write({"truth.json": [task(result(id="r"), result(id="r"))]})
    assert len(data.read(LABEL_STUDIO).truths) == 2


def test_keypoints_are_counted_as_left_out(data):
    data.write({"truth.json": [task(result(), result("keypointlabels", labels=["nose"]))]})
    loaded = data.read(LABEL_STUDIO)
    assert (loaded.set.classes, loaded.set.not_counted) == (["uav"], {"drawn as a keypoint": 1})


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"image": "/data/upload/3/0a1b2c3d-20240101-1.jpg"}, "20240101-1"),
        ({"image": "upload/0a1b2c3d-small%20uav.png"}, "small uav"),
        ({"image": "/data/local-files/?d=day/20240101-1.jpg"}, "day/20240101-1"),
        ({"image": "s3://bucket/day/a.jpg"}, "day/a"),
        ({"image": "https://example.org/day/a.jpg?token=1/2"}, "day/a"),
        ({"ocr": "a.jpg", "note": "sunny", "count": 3}, "a"),
    ],
)
def test_the_name_of_the_image(data, fields, name):
    assert data.write({"truth.json": [task(data=fields)]}).read(LABEL_STUDIO).set.images.ids == [
        name
    ]


def test_two_uploads_of_one_name_keep_their_prefixes(data):
    data.write({"truth.json": [task(), task(image="/data/upload/3/ffffffff-a.jpg")]})
    assert data.read(LABEL_STUDIO).set.images.ids == ["0a1b2c3d-a", "ffffffff-a"]


def test_one_annotation_counts(data):
    def with_second(**flags):
        own = task(result())
        own["annotations"].append({"result": [result(labels=["bird"])], **flags})
        return data.write({"truth.json": [own]})

    assert with_second(was_cancelled=True).read(LABEL_STUDIO).set.classes == ["uav"]
    assert with_second(ground_truth=True).read(LABEL_STUDIO).set.classes == ["bird"]
    assert "has 2 annotations" in with_second().error(LABEL_STUDIO)


@pytest.mark.parametrize("annotations", [[], [{"result": [], "was_cancelled": True}]])
def test_a_task_that_nobody_labelled_is_no_background(data, annotations):
    tasks = [task(result()), task(image="sky.jpg"), task(image="b.jpg", annotations=annotations)]
    data.write({"truth.json": tasks, "done.txt": "a\nsky"})
    assert "the task of 'b' was skipped or has no annotation" in data.error(LABEL_STUDIO)
    assert data.read(plus(LABEL_STUDIO, "list: done.txt")).set.images.ids == ["a", "sky"]
    assert data.read(plus(LABEL_STUDIO, "absent: background")).set.images.ids == ["a", "b", "sky"]


def test_predictions_are_never_the_annotations_beside_them(data):
    found = [{"result": [result(score=0.5, shape=RECTANGLE | {"x": 0})]}]
    tasks = [task(result(), predictions=found), task(result(), image="b.jpg", predictions=[])]
    data.write({"truth.json": tasks, "out.json": tasks})
    loaded = data.read(LABEL_STUDIO, LABEL_STUDIO_OUT)
    assert (loaded.truths[0], loaded.detections) == ("a uav 20 20 80 30", ["a uav 0 20 60 30 0.5"])
    assert loaded.found.seen.tolist() == [True, False]
    data.write({"out.json": [task(result(), predictions=[7])]})
    assert "only the id of a prediction" in data.error(LABEL_STUDIO, LABEL_STUDIO_OUT)


def test_regions_without_a_size_are_fractions(data):
    data.write({"truth.json": task(result(original_width=None))})
    assert data.read(LABEL_STUDIO).truths == ["a uav 0.1 0.2 0.4 0.3"]
    assert data.read(plus(LABEL_STUDIO, "image_size: [200, 100]")).truths == ["a uav 20 20 80 30"]


def test_a_region_without_a_label_and_choices_as_attributes(data):
    results = [
        own
        for choice in ("near", "far")
        for own in (
            result("rectangle", labels=(), id=choice),
            result("choices", labels=[choice], id=choice),
        )
    ]
    assert "`class`" in data.write({"truth.json": [task(*results)]}).error(LABEL_STUDIO)
    loaded = data.read(plus(LABEL_STUDIO, "class: uav, count_if: {attributes: {choices: near}}"))
    assert loaded.truths == ["a uav 20 20 80 30", "a uav 20 20 80 30 ignored"]


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [
        (task(result("brushlabels", {"rle": [1]})), "'brushlabels', which cannot be read as a box"),
        (
            task(result("videorectangle", {"sequence": []})),
            "'videorectangle', which cannot be read as a box",
        ),
        (task(result(shape=RECTANGLE | {"x": "nan"})), "cannot be read as a box"),
        (
            task(result(shape=RECTANGLE | {"rotation": 9}, original_width=None)),
            "A rotated one also needs",
        ),
        (task(result(labels=["uav", "bird"])), "has the labels 'uav', 'bird'"),
        (task(result(), result(to_name="other")), "on several images"),
        (task(data={"text": "hello"}), "names no image"),
        ({"image": "a.jpg", "label": [RECTANGLE]}, "not JSON-MIN"),
    ],
)
def test_a_wrong_task_is_named_with_its_line(data, wrong, expected):
    data.write({"truth.json": f"[\n{json.dumps(task(image='b.jpg'))},\n{json.dumps(wrong)}]"})
    message = data.error(LABEL_STUDIO)
    assert message.startswith("truth.json:3: ")
    assert expected in message


@pytest.mark.parametrize("key", ["annotations", "predictions"])
def test_it_is_recognised(project, key):
    path = project.write("tasks.json", [task(key=key)])
    assert [row.name for row in formats_at(path, None, None)] == ["label-studio"]


def test_one_export_is_both_the_truth_and_the_predictions(data):
    found = [{"result": [result(score=0.5, shape=RECTANGLE | {"x": 11})]}]
    unseen = task(result(), image="b.jpg")
    data.write({"truth.json": [task(result(), predictions=found), unseen]})
    assert data.read(LABEL_STUDIO, LABEL_STUDIO).detections == ["a uav 22 20 82 30 0.5"]
    data.write({"truth.json": [unseen]})
    assert "both as the truth and as predictions" in data.error(LABEL_STUDIO, LABEL_STUDIO)


def test_a_prediction_that_states_the_size_of_the_models_input(data):
    found = result(original_width=640, original_height=640, score=0.9)
    data.write({"truth.json": [task(result())], "out.json": [task(found, key="predictions")]})
    assert data.read(LABEL_STUDIO, LABEL_STUDIO_OUT).detections == ["a uav 20 20 80 30 0.9"]
