import io
import sys

import numpy as np
import pytest
import scipy.ndimage  # noqa: F401  (pytester would unload it, and it cannot be loaded twice)
from PIL import Image

from pytest_detgate.formats.recognition import formats_at
from tests.formats.samples import plus

MASKS = "{format: masks, path: truth}"
MASKS_OUT = "{format: masks, path: out}"
DRAWING = """
#..#....
.#.#..##
........
###...#.
#.#.....
###....#
"""
BOXES = ["0 0 2 2", "3 0 4 2", "6 1 8 2", "0 3 3 6", "6 3 7 4", "7 5 8 6"]
IS_OBJECT = np.array([[char == "#" for char in row] for row in DRAWING.split()])


def png(bitmap, **options):
    if isinstance(bitmap, np.ndarray):
        bitmap = Image.fromarray(bitmap)
    bitmap.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def painted(colour, ground=0):
    return np.where(IS_OBJECT[..., None], colour, ground).squeeze().astype(np.uint8)


def with_palette(indexes, colours):
    bitmap = Image.frombytes("P", indexes.shape[::-1], indexes.tobytes())
    if colours:
        bitmap.putpalette(colours)
    return bitmap


BINARY = {
    "8 bits": painted(255),
    "ones": painted(1),
    "1 bit": IS_OBJECT,
    "16 bits": IS_OBJECT * np.uint16(65535),
    "rgb": painted([255, 0, 0]),
    "opaque": painted([255] * 4, [0, 0, 0, 255]),
    "white on nothing": painted([255] * 4, [255, 255, 255, 0]),
    "black on nothing": painted([0, 0, 0, 255]),
    "palette": with_palette(painted(0, 1), [255, 255, 255, 0, 0, 0]),
    "no palette": with_palette(painted(1), None),
}


@pytest.mark.parametrize("kind", BINARY)
def test_each_8_connected_component_is_an_object(data, kind):
    files = dict.fromkeys(("truth/a.png", "out/a.png"), png(BINARY[kind]))
    loaded = data.write(files | {"truth/sky.png": png(painted(0))}).read(MASKS, MASKS_OUT)
    assert loaded.truths == [f"a object {box}" for box in BOXES]
    assert loaded.detections == [f"a object {box} 1" for box in BOXES]
    assert loaded.set.images.ids == ["a", "sky"]
    assert loaded.set.images.size.tolist() == [[8, 6]] * 2


def test_components_and_peaks_against_a_flood_fill(data):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 256, (60, 40), np.uint8) * (rng.random((60, 1)) < 0.7)
    left, expected = {(y, x) for y, x in np.argwhere(levels > 178).tolist()}, []
    while left:
        pixels = [left.pop()]
        for y, x in pixels:
            near = {(y + v, x + u) for v in (-1, 0, 1) for u in (-1, 0, 1)} & left
            pixels += near
            left -= near
        ys, xs = zip(*pixels, strict=True)
        box = f"{min(xs)} {min(ys)} {max(xs) + 1} {max(ys) + 1}"
        expected.append(f"a uav {box} {levels[ys, xs].max() / 255:g}")
    data.write({"truth/a.png": png(levels * 0), "out/a.png": png(levels)})
    for threshold in (0.7, 178):
        sources = plus(MASKS, "class: uav"), plus(MASKS_OUT, f"class: uav, threshold: {threshold}")
        assert sorted(data.read(*sources).detections) == sorted(expected)


@pytest.mark.parametrize("levels", [painted(200), painted(255, 1)])
def test_a_models_grey_mask_needs_a_threshold(data, levels):
    data.write({"truth/a.png": png(IS_OBJECT), "out/a.png": png(levels)})
    assert "out/a.png: has pixels between black and white" in data.error(MASKS, MASKS_OUT)
    assert data.counts(MASKS, plus(MASKS_OUT, "threshold: 0.5")) == (6, 0, 0)


def test_a_truth_needs_a_threshold_only_where_an_object_is_not_of_one_level(data):
    levels = painted(255)
    levels[5, 7] = 2
    assert len(data.write({"truth/a.png": png(levels)}).read(MASKS).truths) == 6
    levels[2, 0] = 2
    assert "`threshold: 0.5`" in data.write({"truth/a.png": png(levels)}).error(MASKS)
    assert len(data.read(plus(MASKS, "threshold: 0.5")).truths) == 5
    assert "`threshold: 0`" in data.error(MASKS)
    dark = "a object 7 5 8 6"
    assert dark in data.read(plus(MASKS, "threshold: 0")).truths
    assert dark not in data.read(plus(MASKS, "threshold: 0.5")).truths


@pytest.mark.parametrize(("white", "threshold"), [(1, 0.5), (255, 255)])
def test_a_threshold_that_no_pixel_could_pass(data, white, threshold):
    data.write({"truth/a.png": png(painted(white))})
    assert "`threshold`" in data.error(plus(MASKS, f"threshold: {threshold}"))


def test_a_mask_is_turned_upright_as_its_image_file_would_be(data):
    exif = Image.Exif()
    exif[0x0112] = 6
    data.write({"truth/a.png": png(np.rot90(painted(255)), exif=exif)})
    assert data.read(MASKS).truths == [f"a object {box}" for box in BOXES]


def test_sirsts_suffix_is_no_part_of_the_name(data):
    data.write({"truth/Misc_1_pixels0.png": png(IS_OBJECT), "out/Misc_1.png": png(IS_OBJECT)})
    assert data.counts(MASKS, MASKS_OUT) == (6, 0, 0)


def test_a_mask_of_another_size_than_its_image(data):
    data.write({"truth/a.png": png(IS_OBJECT), "out/a.png": png(IS_OBJECT[:4, :4])})
    assert "out/a.png: is 4x4, but its image is 8x6" in data.error(MASKS, MASKS_OUT)


def test_every_broken_file_is_named(data):
    data.write({"truth/a.png": png(painted(255))[:45], "truth/b.png": "version https://git-lfs"})
    message = data.error(MASKS)
    assert "a.png: cannot be read as an image" in message
    assert "b.png: is a Git LFS pointer" in message


def test_without_scipy_the_error_names_the_extra(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert "'.[masks]'" in data.write({"truth/a.png": png(IS_OBJECT)}).error(MASKS)


def test_masks_are_recognised_and_photographs_are_not(data, project):
    data.write({"masks/a.png": png(painted(200, 1)), "photos/a.png": png(painted(200, 90))})
    assert [row.name for row in formats_at(project.path / "masks", None, None)] == ["masks"]
    assert not formats_at(project.path / "photos", None, None)


def test_a_truth_of_black_objects_on_white_is_refused(data):
    levels = np.full((20, 20), 255, np.uint8)
    levels[3:5, 3:5] = 0
    assert "white on black" in data.write({"truth/a.png": png(levels)}).error(MASKS)
    assert data.read(plus(MASKS, "threshold: 0")).truths == ["a object 0 0 20 20"]
