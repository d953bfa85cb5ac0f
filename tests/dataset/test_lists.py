"""An image list gives the set that its author meant, or an error."""

import pytest

T = "0 .5 .5 .2 .2"


def listed(project, text, labelled):
    project.tables("truth", {image: [T] for image in labelled})
    project.tables("found", {labelled[0]: [T]})
    project.write("val.txt", text)
    project.spec(
        "truth: {format: yolo, path: truth, list: val.txt, absent: background}\n"
        "predictions: {format: yolo, path: found}\ngates: [{min_truths: 0}]"
    )
    return project


@pytest.mark.parametrize(
    ("text", "labelled", "images"),
    [
        ("drone.jpg\ndrone (2).jpg\ndrone (3).jpg", ["drone", "drone (2)"], 3),
        ("1\n2\nbg", ["1", "2"], 3),
        ("空\nimg_1", ["img_1"], 2),
        ("s\n#1\na", ["a"], 3),
        ("# by day\n1 1\n2 -1\n3 0", ["1", "2"], 3),
    ],
)
def test_every_listed_image_is_in_the_set(project, text, labelled, images):
    summary = listed(project, text, labelled).evaluate().summary
    assert (summary.images, summary.total.candidate.truths) == (images, len(labelled))


@pytest.mark.parametrize(
    ("text", "labelled"),
    [("a,b", ["a", "b"]), ("a b", ["a", "b"]), (",image\n0,4\n1,5", ["0", "1", "4", "5"])],
)
def test_an_image_in_a_later_cell_is_not_silently_left_out(project, text, labelled):
    assert "after its first cell" in listed(project, text, labelled).error()


def test_a_slice_may_list_images_that_the_set_leaves_out(project):
    listed(project, "a\nb", ["a", "b", "train"]).write("night.txt", "b\ntrain")
    spec = project.path / "gate.detgate.yaml"
    text = spec.read_text().replace("{min_truths", "{slice: night, min_truths")
    spec.write_text(text + "\nslices: {night: {list: night.txt}}")
    assert project.gates()["all::night-min_truths"].value == 1


def test_an_image_named_classes_does_not_lose_its_labels(project):
    assert "boxes in a classes.txt" in listed(project, "a\nclasses", ["a", "classes"]).error()
