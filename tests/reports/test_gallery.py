import re
from collections import Counter

import msgspec
import numpy as np
import PIL.Image
import pytest
from msgspec import structs
from msgspec.structs import replace

from pytest_detgate.reports.html import render_html

GATE = "gates: [max_misses: 0]"
FOUND = "a 0.9 0 0 8 8"


def one_miss(project, box, bitmap=None, name="i.png", **saving):
    """An image whose first mistake is a missed box. A second image has a hit."""
    spec = project.scene({"i": [f"a {box}"], "j": ["a 0 0 8 8"]}, {"j": [FOUND]}, GATE)
    spec.write_text(spec.read_text().replace("path: truth", "path: truth, images: pictures"))
    PIL.Image.new("L", (20, 20)).save(project.write("pictures/j.png"))
    if bitmap is not None:
        bitmap = PIL.Image.fromarray(bitmap) if isinstance(bitmap, np.ndarray) else bitmap
        bitmap.save(project.write(f"pictures/{name}"), **saving)


@pytest.mark.parametrize(
    ("dtype", "name"), [("uint16", "i.png"), ("uint16", "i.tif"), ("float32", "i.tif")]
)
@pytest.mark.parametrize("contrast", [40, -40])
def test_a_faint_4_px_target_shows_beside_hot_and_dead_pixels(
    project, report, dtype, name, contrast
):
    frame = np.random.default_rng(0).normal(7000, 2, (512, 640))
    frame[100:102, 200:202] += contrast
    frame[95, 195], frame[106, 206] = 65535, np.nan if dtype == "float32" else 0
    one_miss(project, "200 100 202 102", frame.astype(dtype), name)
    pixels, target = report("-W", "error").crop()
    assert target.shape == (2, 2)
    assert np.abs(target - np.median(pixels)).min() > 150


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGBA", "CMYK"])
def test_images_of_any_mode(project, report, mode):
    frame = np.zeros((60, 80), np.uint8)
    frame[10:16, 50:56] = 255
    one_miss(project, "50 10 56 16", PIL.Image.fromarray(frame).convert(mode), "i.tif")
    pixels, target = report().crop()
    assert (target.min(), np.median(pixels)) == (255, 0)


def test_an_image_is_turned_by_its_exif_tag(project, report):
    upright = np.zeros((80, 40), np.uint8)
    upright[60:68, 8:16] = 255
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    one_miss(project, "8 60 16 68", np.rot90(upright), "i.jpg", exif=exif, quality=95)
    pixels, target = report().crop()
    assert target.min() > 200 > np.median(pixels)


@pytest.mark.parametrize(("box", "has_crop"), [("-4 -4 4 4", True), ("900 900 910 910", False)])
def test_a_box_outside_the_frame_stays_at_the_centre(project, report, box, has_crop):
    one_miss(project, box, np.zeros((40, 40), np.uint8))
    (exhibit,) = report().evidence.gallery.exhibits
    left, top, width, height = exhibit.outlines[0].at
    assert (left + width / 2, top + height / 2) == pytest.approx((50, 50), abs=0.1)
    assert (exhibit.crop and exhibit.crop.at[:2]) == ((50, 50) if has_crop else None)


@pytest.mark.parametrize("box", ["5 5 5 5", "-1e9 -1e9 1e9 1e9", "1e9 1e9 1e9 1e9"])
def test_boxes_of_no_size_and_of_vast_size(project, report, box):
    one_miss(project, box, np.zeros((40, 40), np.uint8))
    (exhibit,) = report("-W", "error").evidence.gallery.exhibits
    left, _, width, _ = exhibit.outlines[0].at
    assert left + width / 2 == pytest.approx(50, abs=0.1)


def test_a_large_box_gets_a_small_crop(project, report):
    noise = np.random.default_rng(0).integers(0, 255, (1500, 2000, 3), np.uint8)
    one_miss(project, "0 0 2000 1500", noise, "i.bmp")
    pixels, _ = report().crop()
    assert pixels.shape == (144, 192, 3)


@pytest.mark.parametrize("kept", [0, 10, 200])
def test_a_damaged_image_costs_only_its_crop(project, report, kept):
    one_miss(project, "5 5 9 9", np.random.default_rng(0).integers(0, 255, (40, 40), np.uint8))
    path = project.path / "pictures/i.png"
    path.write_bytes(path.read_bytes()[:kept])
    shown = report()
    assert shown.run.specs[0].gates[0].outcome == "failed"
    assert "i.png: cannot be read" in shown.texts("//p[@class='note']")[0]
    assert shown.page.xpath("//figure//rect[@class='box truth']")


def test_a_huge_image_is_not_decoded(project, report):
    one_miss(project, "5 5 9 9", PIL.Image.new("1", (14_000, 13_000)))
    assert "over the limit" in report("-W", "error").evidence.gallery.notes[0]


@pytest.mark.parametrize("images_key", ["", ", images: pictures"])
def test_normalised_boxes_without_scores(project, report, images_key):
    project.write("labels/i.txt", "0 .25 .75 .1 .2\n0 .8 .2 .1 .1")
    project.write("found/i.txt", "0 .8 .2 .1 .1")
    frame = np.zeros((50, 100), np.uint8)
    frame[33:43, 20:30] = 255
    PIL.Image.fromarray(frame).save(project.write("pictures/i.png"))
    truth = f"truth: {{format: yolo, path: labels{images_key}}}"
    project.spec(f"{truth}\npredictions: {{format: yolo, path: found}}\n{GATE}")
    shown = report()
    assert "no scores" in " ".join(shown.texts("//p"))
    assert 25 < shown.evidence.gallery.exhibits[0].outlines[0].at[3] < 70
    if images_key:
        assert shown.crop()[1].mean() > 200
    else:
        assert "Only the boxes are drawn" in shown.evidence.gallery.notes[0]


def test_a_resized_copy_of_the_labelled_image(project, report):
    image = {"id": 1, "file_name": "i.png", "width": 200, "height": 100}
    boxes = [[100, 40, 20, 20], [0, 0, 9, 9]]
    truths = [{"id": n, "image_id": 1, "category_id": 1, "bbox": b} for n, b in enumerate(boxes)]
    categories = [{"id": 1, "name": "a"}]
    project.write(
        "truth.json", {"images": [image], "annotations": truths, "categories": categories}
    )
    project.write("found.json", [truths[1] | {"score": 0.9}])
    frame = np.zeros((50, 100), np.uint8)
    frame[20:30, 50:60] = 255
    PIL.Image.fromarray(frame).save(project.write("pictures/i.png"))
    project.spec(f"""
        truth: {{format: coco, path: truth.json, images: pictures}}
        predictions: {{format: coco, path: found.json}}
        min_score: 0
        {GATE}
    """)
    _, target = report().crop()
    assert (target.shape, target.min()) == ((10, 10), 255)


def test_new_mistakes_come_first_with_every_models_box(project, report):
    truths = {"old": ["a 0 0 8 8"], "new": ["a 0 0 8 8"], "found": ["a 0 0 8 8"]}
    candidate = {"new": ["a 0.1 0 0 8 8", "a 0.8 6 6 14 14"], "found": [FOUND]}
    project.scene(truths, candidate, GATE, baseline={"new": [FOUND], "found": [FOUND]})
    shown = report()
    assert shown.texts("//figcaption/*[@class='tags']") == [
        "miss new",
        "false positive new",
        "miss",
    ]
    assert shown.page.xpath("(//figure[figcaption])[1]//rect/@class") == [
        f"box {role}" for role in ("truth", "candidate bystander", "baseline", "below")
    ]
    assert shown.texts("//dl[@class='causes']/dt") == [
        "2 misses (1 new)",
        "1 false positive (1 new)",
    ]


def test_the_crop_of_a_poor_fit_holds_the_box_that_fits_poorly(project, report):
    truths, detections = ["a 100 100 108 108", "a 0 0 8 8"], ["a 0.9 100 100 124 110", FOUND]
    project.scene({"i": truths}, {"i": detections}, GATE)
    miss = next(e for e in report().evidence.gallery.exhibits if e.kind == "miss")
    left, _, width, _ = miss.outlines[1].at
    assert (miss.cause, miss.outlines[1].is_bystander) == ("poor fit", False)
    assert 90 < left + width <= 100


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
def test_the_gallery_agrees_with_the_gates(project, report, protocol):
    random = np.random.default_rng(0)

    def boxes(count, scored):
        def row():
            (x, y), side = random.integers(0, 30, 2), random.integers(6, 16)
            score = random.integers(1, 10) / 10 if scored else ""
            return f"{random.choice(['a', 'b'])} {score} {x} {y} {x + side} {y + side}"

        return {f"i{image}": [row() for _ in range(count)] for image in range(8)}

    metrics = ["misses", "false_positives", "new_misses", "new_false_positives"]
    rest = f"""
        match: {{protocol: {protocol}, iou: 0.3}}
        sizes: {{small: {{max_area: 100}}, large: rest}}
        gates: [{", ".join(f"max_{metric}: 0" for metric in metrics)}]
    """
    project.scene(boxes(6, False), boxes(12, True), rest, baseline=boxes(12, True))
    shown = report()
    exhibits = shown.evidence.gallery.exhibits
    for gate in shown.run.specs[0].gates:
        kind = "miss" if "misses" in gate.metric else "false positive"
        own = [e for e in exhibits if e.kind == kind and (e.is_new or "new" not in gate.metric)]
        assert len(own) == gate.value > 0
        if "new" in gate.metric:
            assert Counter(exhibit.cause for exhibit in own) == gate.mistakes[0].causes


def test_a_perfect_model_has_no_gallery(project, report):
    project.scene({"i": ["a 0 0 8 8"]}, {"i": [FOUND]}, GATE)
    assert "The candidate has no misses and no false positives." in report().texts("//p")


def test_background_images_alone_have_false_positives_and_no_charts(project, report):
    project.scene({"i": []}, {"i": [FOUND]}, "classes: [a]\ngates: [max_false_positives: 0]")
    shown = report()
    assert shown.texts("//figcaption/b") == ["background"]
    assert not shown.evidence.trade_offs


def test_100000_mistakes_in_1000_classes(project, report):
    """Nearly all are strays of one class. What is rare or failed must still be shown."""
    truths = {"rare": [f"c{n} {20 * n} 0 {20 * n + 9} 9" for n in range(1000)]}
    truths |= {"night": [f"c1 {20 * n} 0 {20 * n + 9} 9" for n in range(60)], "strays": []}
    detections = {
        "strays": [f"c0 0.5 {n % 500} {n // 500} 600 600" for n in range(100_000)],
        "rare": ["c0 0.9 0 0 9 9", "c0 0.8 0 0 9 9", "c2 0.1 40 0 49 9"],
    }
    rest = "slices: {night: {images: night}}\ngates: [{slice: night, max_misses: 0}]"
    project.scene(truths, detections, rest)
    shown = report()
    exhibits = shown.evidence.gallery.exhibits
    assert shown.path.stat().st_size < 10_000_000
    assert len({exhibit.class_name for exhibit in exhibits}) == 1000
    assert {e.cause for e in exhibits[:10]} == {
        "background",
        "duplicate",
        "low score",
        "not detected",
    }
    assert shown.texts("//figcaption/code")[:60] == ["night"] * 60
    held = len(shown.page.xpath("//figcaption"))
    assert f"holds {held:,} of the 101,060 mistakes" in " ".join(shown.texts("//p"))


def test_heavy_crops_shrink_so_that_every_class_is_shown(project, report):
    noise = np.random.default_rng(0).integers(0, 255, (100, 100, 3), np.uint8)
    one_miss(project, "25 25 75 75", noise)
    project.tables("truth", {"i": [f"c{n} 25 25 75 75" for n in range(600)]})
    shown = report()
    assert len(shown.page.xpath("//figure/button/svg/image")) == 600
    assert shown.path.stat().st_size < 10_000_000


def test_many_specs_with_heavy_crops_share_10_mb(project, report):
    noise = np.random.default_rng(0).integers(0, 255, (100, 100, 3), np.uint8)
    one_miss(project, "25 25 75 75", noise)
    shown = report()
    run, gallery = shown.run, shown.evidence.gallery
    (cause,) = gallery.causes
    heavy = structs.replace(
        gallery, exhibits=gallery.exhibits * 500, causes=(structs.replace(cause, total=500),)
    )
    evidence = msgspec.json.encode(structs.replace(shown.evidence, gallery=heavy))
    spec = replace(run.specs[0], evidence=evidence.decode())
    html = render_html(replace(run, specs=(spec,) * 20))
    assert 5_000_000 < len(html.encode()) < 10_000_000
    assert len(re.findall(r"holds \d+ of the 500 mistakes", html)) == 20


def without_time(report):
    return re.sub("Run at .*? UTC", "", report)


def test_xdist_writes_the_same_reports(project, report):
    one_miss(project, "5 5 9 9", np.eye(40, dtype=np.uint8))
    serial = report()
    project.pytester.runpytest_subprocess("-n2", "--detgate-html=2.html", "--detgate-markdown=2.md")
    assert without_time((project.path / "2.html").read_text("utf-8")) == without_time(
        serial.path.read_text("utf-8")
    )
    assert without_time((project.path / "2.md").read_text(encoding="utf-8")) == without_time(
        serial.markdown
    )


def test_boxes_too_dense_to_explain_cost_no_verdict(project, report):
    truths = {"a": [f"x 0 0 {200 + n / 1000} 200" for n in range(7200)]}
    found = {"a": ["x 0.9 0 0 200 200", *(f"y 0.9 0 0 200 {200 + n / 1000}" for n in range(7200))]}
    project.scene(
        truths, found, "classes: [x, y]\naccept: {misread: made so}\ngates: [{max_misses: 7200}]"
    )
    shown = report()
    assert shown.run.specs[0].passed
    (gallery,) = shown.texts("//section[@class='gallery']")
    assert "The causes of the mistakes could not be found" in gallery
    assert "no misses" not in gallery
