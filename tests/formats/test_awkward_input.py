"""Input that is easy to misread gives the right boxes, or an error that names the cause."""

import unicodedata

import pytest

from tests.dataset.test_near_misses import image_files
from tests.formats.samples import (
    TABLE,
    TABLE_OUT,
    VOC,
    YOLO,
    YOLO_OUT,
    T,
    plus,
    voc_file,
    voc_object,
)


@pytest.mark.parametrize(
    "path", ["labels", "'labels/*/*.txt'", "'labels/**/*.txt'", "folder.yaml", "list.yaml"]
)
def test_a_subfolder_on_a_disk_that_is_not_mounted(data, project, path):
    images = image_files("images/day/a", "images/night/b")
    data.write({**images, "labels/day/a.txt": T, "val.txt": "\n".join(images)})
    data.write({"folder.yaml": "val: images", "list.yaml": "val: val.txt"})
    try:
        (project.path / "labels/night").symlink_to(project.path / "disk", target_is_directory=True)
    except OSError:
        pytest.skip("this user may not make links")
    assert "labels/night: is a link to" in data.error(f"{{format: yolo, path: {path}}}")


@pytest.mark.parametrize("other", ["uav\t1\t2\t3\t4", "uav\t1.5\t2\t3\t4", "uav 1 2 3 4"])
def test_a_file_with_three_decimals_reads_as_it_does_alone(data, other):
    data.write({"truth/a.txt": "uav\t100.125\t100.125\t200.250\t200.250", "truth/b.txt": other})
    assert data.read(TABLE).truths[0] == "a uav 100.125 100.125 200.25 200.25"


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize(
    "keys",
    [
        "min_score: {café: 0.5}\nignore_classes: thé",
        "min_score: 0.5\nclasses: [café, thé]",
        "min_score: {café: 0.5}\nclasses: {café: []}\nignore_classes: thé",
    ],
)
def test_accents_are_the_same_however_they_are_composed(project, forms, keys):
    def written(name, text, form):
        project.write(name, unicodedata.normalize(form, text).encode())

    written("truth/a.txt", "café 0 0 9 9\nthé 20 20 29 29", forms[0])
    written("out/a.txt", "café 0.5 0 0 9 9", forms[0])
    spec = f"truth: {TABLE}\npredictions: {TABLE_OUT}\n{keys}\n"
    written("gate.detgate.yaml", spec + "gates: [{class: café, min_true_positives: 1}]", forms[1])
    assert [(gate.outcome, gate.value) for gate in project.evaluate().gates] == [("passed", 1)]


def test_two_scores_must_agree(data):
    def found(score):
        more = f"<score>{score}</score><confidence>0.9</confidence>"
        data.write(
            {"truth/a.xml": voc_file(voc_object()), "out/a.xml": voc_file(voc_object(more=more))}
        )
        return VOC, VOC.replace("truth", "out")

    assert "a.xml:3: this object has a <score> and a different <confidence>" in data.error(
        *found("1e-3")
    )
    assert data.read(*found("9e-1")).detections == ["a uav 0 0 10 10 0.9"]
    box = '<box label="uav" xtl="0" ytl="0" xbr="1" ybr="1" score="0.1">'
    box += '<attribute name="confidence">0.9</attribute></box>'
    data.write({"out.xml": f'<annotations><image name="a">{box}</image></annotations>'})
    assert "must be equal" in data.error(VOC, "{format: cvat, path: out.xml}")


@pytest.mark.parametrize(
    ("row", "polygons", "box"),
    [("0 .7 .8 .75 .8 .8", 1, "70 80 75 80"), ("0 .3 .2 .3 .25 .8", 2, "30 20 30 25")],
)
def test_a_segment_of_two_points(data, row, polygons, box):
    data.write({"truth/a.txt": T, "truth/b.txt": T, "out/a.txt": row})
    data.write({"out/b.txt": "0 .4 .4 .6 .4 .6 .6 .9\n" * polygons})
    assert data.read(YOLO, YOLO_OUT).detections[0] == f"a 0 {box} 0.8"


def test_names_in_the_config_of_a_hugging_face_model(data):
    data.write({"truth/a.txt": T, "config.json": {"id2label": {"1": "bird", "0": "uav"}, "x": 1}})
    named = plus(YOLO, "names: config.json")
    assert data.read(named).set.classes == ["uav", "bird"]
    assert "id2label" in data.write({"config.json": {"labels": []}}).error(named)
