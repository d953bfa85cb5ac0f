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
