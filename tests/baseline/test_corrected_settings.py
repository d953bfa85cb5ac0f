"""A stored baseline never flatters a candidate because the spec was corrected since."""

import pytest

TRUTHS = ["0 .2 .8 .02 .02", "0 .4 .8 .02 .02", "1 .6 .8 .02 .02", "1 .8 .8 .02 .02"]


def spec(project, names="[uav, bird]", size="[640, 480]", more=""):
    stated = f", names: {names}" if names else ""
    project.spec(
        f"truth: {{format: yolo, path: truth, image_size: {size}{stated}}}\n"
        f"predictions: {{format: yolo, path: found}}\ngates: [{{max_new_misses: 0}}]\n{more}"
    )


@pytest.fixture
def regressed(project):
    """The released model found all four, and the candidate finds two."""

    def store(**settings):
        project.tables("truth", {"a": TRUTHS})
        project.tables("found", {"a": TRUTHS})
        spec(project, **settings)
        assert project.evaluate(update=True).update == "written"
        project.tables("found", {"a": TRUTHS[::2]})
        return project

    return store


def test_fractions_follow_a_corrected_image_size(regressed):
    project = regressed()
    spec(project, size="[640, 512]")
    assert project.gates()["all::max_new_misses"].value == 2


@pytest.mark.parametrize(
    ("before", "after", "more"),
    [
        ("[uav, bird]", "[bird, uav]", ""),
        (None, "[uav, bird]", ""),
        ("[uva, bird]", "[uav, bird]", "classes: [uav, bird]\nignore_classes: rest"),
    ],
)
def test_corrected_names_ask_for_an_update(regressed, before, after, more):
    project = regressed(names=before)
    spec(project, names=after, more=more)
    assert "had other names when this was stored" in project.error()


def test_labels_exported_again_under_new_ids_keep_the_baseline(regressed):
    project = regressed()
    swapped = [f"{1 - int(row[0])}{row[1:]}" for row in TRUTHS]
    project.tables("truth", {"a": swapped})
    project.tables("found", {"a": swapped[::2]})
    spec(project, names="[bird, uav]")
    assert project.gates()["all::max_new_misses"].value == 2


@pytest.mark.parametrize(
    ("classes", "outcome"),
    [
        ("{car: [van, minivan]}", "error"),
        ("{car: [minivan]}", "error"),
        ("{car: [minivan], van: []}", "error"),
        ("{car: [], light: [minivan]}", "failed"),
    ],
    ids=["merged", "dissolved", "moved", "renamed"],
)
def test_a_label_is_never_judged_at_the_score_of_another_class(project, classes, outcome):
    gates, car = "gates: [{max_new_misses: 0}]", "car 0.9 0 0 9 9"
    project.scene(
        {"a": ["car 0 0 9 9", "minivan 20 0 29 9"]},
        {"a": [car, "minivan 0.4 20 0 29 9"]},
        f"classes: {{car: [], van: [minivan]}}\nmin_score: {{car: 0.6, van: 0.3}}\n{gates}",
    )
    assert project.evaluate(update=True).update == "written"
    project.scene({}, {"a": [car]}, f"classes: {classes}\n{gates}")
    gate = project.gates()["all::max_new_misses"]
    assert gate.outcome == outcome
    assert outcome == "failed" or "no single min_score for 'car'" in gate.message


def stored_by_the_first_release(project, left):
    """Writes CVAT's MOT export, and the file that the release stored from boxes at `left`."""
    project.write("export/gt/gt.txt", "1,1,10,10,3,3,1,1,1\n2,1,10,10,3,3,1,1,1\n")
    project.write("export/gt/labels.txt", "drone")
    rows = [["pedestrian", 0.9, left, left, left + 3, left + 3]]
    images = [{"id": f"export/00000{frame}", "detections": rows} for frame in (1, 2)]
    keys = {"version": 1, "min_score": 0.25, "units": "pixels", "all_scores": False}
    project.write("gate.detgate.baseline.json", {**keys, "images": images})


@pytest.mark.parametrize("name", ["", ", class: pedestrian"])
def test_the_first_releases_mot_results_follow_cvats_pixels(project, name):
    stored_by_the_first_release(project, left=9)
    project.write("found.txt", "1,-1,10,10,3,3,0.9,-1,-1,-1\n2,-1,50,50,3,3,0.9,-1,-1,-1\n")
    project.spec(
        f"truth: {{format: mot, path: export{name}}}\npredictions: {{format: mot, path: found.txt}}"
        "\nmin_score: 0.25\ngates: [{max_new_misses: 0}]"
    )
    assert project.gates()["all::max_new_misses"].value == 1


def test_the_first_releases_other_results_stay_unless_they_seem_a_pixel_off(project):
    project.write("found.txt", "000001,0.9,10,10,3,3\n000002,0.9,50,50,3,3\n")
    project.spec(
        "truth: {format: mot, path: export, class: pedestrian}\npredictions: {format: table, "
        "path: found.txt, columns: [image, score, x, y, w, h], class: pedestrian}"
        "\nmin_score: 0.25\ngates: [{max_new_misses: 0}]"
    )
    stored_by_the_first_release(project, left=10)
    assert project.gates()["all::max_new_misses"].value == 1
    stored_by_the_first_release(project, left=9)
    assert "seem to be one pixel off" in project.error()


@pytest.mark.parametrize("sequence", ["", "sequence: (a)"])
def test_stored_logits_are_not_percentages(project, sequence):
    found = {"a1": ["uav 12 0 0 9 9", "uav -3 50 50 59 59"]}
    rest = f"min_score: 0.5\n{sequence}\ngates: [{{max_new_misses: 0}}]"
    project.scene({"a1": ["uav 0 0 9 9"]}, found, rest)
    assert project.evaluate(update=True).update == "written"
    assert project.evaluate().passed
