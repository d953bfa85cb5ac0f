"""The page in headless Chromium and Firefox. Every test fails on a console error or a request."""

import json
import os
import shutil
from contextlib import contextmanager

import PIL.Image
import pypdf
import pytest

from tests.conftest import SOURCE, TRUTH
from tests.videos import false_box, target, write

ODD = "</script><img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
only_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    executable = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{request.param} is not on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=executable, args=QUIET)
        else:
            yield playwright.firefox.launch(executable_path=executable, channel="moz-firefox")


@contextmanager
def opened(browser, shown, address=""):
    page, problems, url = browser.new_page(), [], shown.path.as_uri()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog))
    own = (url, "data:", "blob:")
    page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent))
    page.set_default_timeout(30_000)
    page.goto(url + address)
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def street(project, report):
    """Day: 50 old misses of large cars. Night: 2 new misses of small objects, 1 false positive."""
    cars = [f"car,{30 * n},0,{30 * n + 20},20" for n in range(51)]
    truths = {"day": cars, "=night": [f"{ODD},0,0,6,6", f"{ODD},40,0,46,6"]}
    day = ["car,0.9,0,0,20,20"]
    candidate = {"day": day, "=night": [f"{ODD},0.1,0,0,6,6", "car,0.7,60,60,90,90"]}
    baseline = {"day": day, "=night": [f"{ODD},0.9,0,0,6,6", f"{ODD},0.8,40,0,46,6"]}
    rest = f"""
        sizes: {{small: {{max_side: 10}}, large: rest}}
        slices: {{night: {{images: "*night"}}, every: {{images: "*"}}}}
        waivers: waivers.csv
        gates: [{{class: {json.dumps(ODD)}, slice: night, max_misses: 1}}, max_misses: 99]
    """
    project.write("waivers.csv", "image,class,mistake,x1,y1,x2,y2,reason\n")
    spec = project.scene(truths, candidate, rest, baseline)
    spec.write_text(spec.read_text().replace("path: truth", "path: truth, images: pictures"))
    for image in truths:
        PIL.Image.new("L", (1600, 100)).save(project.write(f"pictures/{image}.png"))
    return report()


@pytest.fixture
def page(browser, street):
    with opened(browser, street) as page:
        yield page


def causes(page):
    return sorted(page.locator(".exhibits figure:visible b").all_inner_texts())


def counter(page):
    return page.inner_text(".filters output")


def address(page):
    return page.evaluate("location.hash")


def is_in_view(locator):
    return locator.evaluate(
        "own => (({top}) => top > -1 && top < innerHeight)(own.getBoundingClientRect())"
    )


def test_filters_and_the_search_for_an_image(page):
    night = ["background", "low score", "not detected"]
    for name, value, expected in [
        ("class", ODD, ["low score", "not detected"]),
        ("size", "small", ["low score", "not detected"]),
        ("slice", "night", night),
        ("cause", "low score", ["low score"]),
        ("kind", "false positive", ["background"]),
        ("only", "new since the baseline", night),
    ]:
        page.select_option(f"[name={name}]", label=value)
        assert causes(page) == expected
        page.get_by_role("button", name="Clear").click()
        assert counter(page) == "Showing 36 of 53"
    page.fill("[name=image]", "NIG")
    assert (causes(page), counter(page)) == (night, "Showing 3 of the 3 on this page")
    page.select_option("[name=class]", label="car")
    assert causes(page) == ["background"]


def test_a_changed_filter_shows_its_first_results(page):
    page.get_by_role("button", name="Show more").click()
    page.locator(".exhibits figure").last.scroll_into_view_if_needed()
    page.select_option("[name=class]", label="car")
    assert is_in_view(page.locator(".exhibits figure:visible").first)


def test_a_gate_a_filter_and_a_mistake_each_have_an_address(browser, street, page):
    page.select_option("[name=kind]", label="false positive")
    filtered = address(page)
    page.locator(".exhibits figure:visible button").click()
    mistake = address(page)
    folded_gate = page.locator(".gates .self").get_attribute("href")
    with opened(browser, street, filtered) as other:
        assert causes(other) == ["background"]
    with opened(browser, street, mistake) as other:
        assert "30x30 at 60,60" in other.inner_text("dialog[open] .about")
    with opened(browser, street, folded_gate) as other:
        gate = other.locator(".gates li:visible")
        assert "all::max_misses" in gate.inner_text()
        assert is_in_view(gate)


def test_the_keyboard_goes_from_a_failure_through_its_mistakes(page):
    page.get_by_text("See the mistakes").press("Enter")
    page.wait_for_selector(".exhibits figure.filtered >> nth=50", state="attached")
    assert causes(page) == ["low score", "not detected"]
    page.locator(".exhibits figure:visible button").first.press("Enter")
    seen = []
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft", "Escape"):
        seen.append(page.inner_text("dialog h3"))
        page.keyboard.press(key)
    assert seen == [f"Mistake {number} of 2" for number in (1, 2, 2, 1)]
    assert not page.locator("dialog[open]").count()


def test_a_listed_object_opens_on_its_whole_image_with_every_box_and_zoom(page):
    page.get_by_text("newly missed (2)").click()
    page.locator(".objects tr", has_text="6x6 at 40,0").get_by_role("link").click()
    stage = page.locator("dialog[open] .stage")
    assert stage.get_attribute("viewBox") == "0 0 1600 100"
    assert stage.locator("image").get_attribute("href").startswith("data:image/jpeg")
    assert sorted(stage.locator("title").all_text_contents()) == [
        f"baseline: {ODD} 0.80",
        f"baseline: {ODD} 0.90",
        "candidate: car 0.70",
        *[f"truth: {ODD}"] * 2,
    ]
    assert [stage.locator(".spot").get_attribute(axis) for axis in ("cx", "cy")] == ["43", "3"]
    for _ in range(5):
        page.get_by_label("Zoom in").click()
    left, _, width, _ = map(float, stage.get_attribute("viewBox").split())
    assert (left + width / 2, width) == (43, 50)
    page.keyboard.press("0")
    assert stage.get_attribute("viewBox") == "0 0 1600 100"


def test_a_chart_gives_both_models_and_the_gates_at_another_score(page):
    chart = page.locator(".charts figure").first

    def shown():
        rows = chart.locator(".sweep tr:not(.quiet)").all_inner_texts()
        return chart.locator("output").inner_text(), [" ".join(row.split()) for row in rows]

    assert shown() == ("0.25", ["candidate 2 0", "baseline 0 0", "max_misses fails"])
    chart.locator("[type=range]").press("Home")
    assert shown() == ("0.1", ["candidate 1 0", "baseline 0 0", "max_misses passes"])
    chart.locator(".marker.candidate").first.hover(force=True)
    assert shown()[1][0] == "candidate 2 0"


def test_ticked_mistakes_download_as_waivers_that_work(project, page):
    page.select_option("[name=slice]", label="night")
    for tick in page.locator(".exhibits figure:visible input").all():
        tick.check()
    assert page.inner_text(".waive output") == "3 ticked"
    page.fill("[name=reason]", '=a "cloud", surely')
    # Each browser saves a download in its own way, so the file is taken as it is made.
    page.evaluate("() => { URL.createObjectURL = (blob) => (window.saved = blob.text(), '#') }")
    page.evaluate(
        "() => { HTMLAnchorElement.prototype.click = function () { window.name = this.download } }"
    )
    page.get_by_role("button", name="Download as waivers").click()
    text = page.evaluate("window.saved")
    assert page.evaluate("window.name") == "new-waivers.csv"
    assert text.count("'=night,") == text.count('"\'=a ""cloud"", surely"') == 3
    project.write("waivers.csv", text.encode())
    result = project.evaluate()
    assert (result.record.waivers.misses, result.record.waivers.false_positives) == (2, 1)


@only_chromium
def test_the_waivers_really_download(page):
    page.locator(".exhibits input").first.check()
    page.fill("[name=reason]", "a cloud")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download as waivers").click()
    assert download.value.path().read_text().count("a cloud") == 1


def test_the_counter_has_all_mistakes_and_a_regression_shows_every_new_one(
    browser, project, report
):
    boxes = [f"{20 * n} 0 {20 * n + 9} 9" for n in range(3000)]
    found = [f"UAV 0.9 {box}" for box in boxes]
    rest = "gates: [{max_misses_increase: 10}]"
    project.scene(
        {"a": [f"UAV {box}" for box in boxes]}, {"a": found[:900]}, rest, {"a": found[:981]}
    )
    with opened(browser, report()) as page:
        assert counter(page) == "Showing 36 of 2,100; this page holds 500"
        page.get_by_text("See the mistakes").click()
        page.wait_for_selector("text=Showing 36 of 81")
        assert counter(page) == "Showing 36 of 81"


def test_a_timeline_has_both_models_and_a_span_opens_as_a_strip(browser, project, report):
    new = [
        target("calm", "H" * 20),
        target("fog", "HH" + "m" * 9 + "H" * 9),
        false_box("fog", [15]),
    ]
    old = [target("calm", "H" * 20), target("fog", "H" * 20)]
    write(project, new, "gates: [{max_dropout: 0.5s}]", baseline=old, frames=20)
    with opened(browser, report()) as page:
        worst = page.locator(".timeline").first
        assert worst.locator("h3").inner_text().split() == ["fog", "20", "frames,", "2", "s"]
        drawn = {
            name: [path.get_attribute("d") for path in worst.locator(f"path.{name}").all()]
            for name in ("lost", "alarms")
        }
        assert drawn == {"lost": ["M2 6h9v14h-9z", ""], "alarms": ["M14 0h1v6h-1z", ""]}
        worst.locator("svg rect").first.click()
        frames = page.locator("dialog[open] .strip code")
        frames.first.wait_for()
        assert frames.all_inner_texts() == [f"fog/{frame:06}" for frame in (3, 5, 7, 9, 11)]
        frames.last.click()
        assert page.inner_text("dialog h3") == "fog, frames 3-11 (0.9 s) lost: 5 of 5"


@pytest.fixture
def several(project, report):
    """One spec with 59 failed gates, one whose data is lost, and one that passes."""
    truths = [f"c{n:02} {20 * n} 0 {20 * n + 9} 9" for n in range(60)]
    found = ["c59 0.9 1180 0 1189 9", *(f"c59 0.9 {n} 50 {n + 9} 59" for n in range(0, 1234))]
    project.scene({"a": truths}, {"a": found}, "gates: [{class: each, max_misses: 0}]")
    rest = "min_score: 0.25\ngates: [{max_misses: 59}, {max_fppi: 0, xfail: being retrained}]"
    project.spec(f"{TRUTH}\npredictions: {SOURCE % 'gone'}\n{rest}", name="lost")
    project.spec(f"{TRUTH}\npredictions: {SOURCE % 'predictions'}\n{rest}", name="green")
    return report()


def test_several_specs_have_an_overview_in_plain_words(browser, several):
    with opened(browser, several) as page:
        assert page.locator(".overview > *").all_inner_texts() == [
            *(" Failed", "gate.detgate.yaml", "59 failed, 1 passed"),
            *(" Could not be checked", "lost.detgate.yaml", "2 errors"),
            *(" Passed", "green.detgate.yaml", "1 passed, 1 known to fail"),
        ]
        colour = "badge => getComputedStyle(badge).color"
        assert (
            len({badge.evaluate(colour) for badge in page.locator(".overview .badge").all()}) == 3
        )
        assert not page.locator(".counts:visible").count()
        page.get_by_role("link", name="Counts").first.click()
        page.wait_for_selector(".counts:visible")
        assert not {"`", "xfail"} & set(page.inner_text("body").replace("`", " ` ").split())


@only_chromium
def test_the_pdf_is_whole(browser, several, tmp_path):
    with opened(browser, several, "#mistakes-1?kind=0") as page:
        page.pdf(path=tmp_path / "report.pdf")
        figures = page.locator(".exhibits figure").count()
    pages = pypdf.PdfReader(tmp_path / "report.pdf").pages
    text = "".join("".join(page.extract_text() for page in pages).split())
    for number in range(59):
        assert f"c{number:02}::max_misses" in text
    assert "c59" + "1" + "0" + "0.0%" + "1,234" + "0.1%" in text  # A whole row of the counts.
    assert "9x9at580,0notdetected" in text  # An object in a folded list.
    assert "beingretrained" in text
    assert text.count("9x9at") >= figures > 500


def test_crops_are_not_smoothed_and_outlines_can_be_hidden(page):
    crop = page.locator(".exhibits image").first
    assert crop.evaluate("crop => getComputedStyle(crop).imageRendering") == "pixelated"
    assert page.locator(".exhibits .truth:visible").count()
    page.get_by_label("truth", exact=True).uncheck()
    assert not page.locator(".exhibits .truth:visible").count()
    assert page.locator(".exhibits .baseline:visible").count()


def test_a_phone_shows_every_number(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_text("newly missed (2)").click()
    hidden = "parts => parts.map((part) => part.scrollWidth - part.clientWidth)"
    assert set(page.locator("html, .scroll:visible").evaluate_all(hidden)) == {0}


@only_chromium
def test_the_page_follows_the_systems_scheme(page):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


@only_chromium
def test_without_scripts_every_mistake_is_shown(browser, street):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(street.path.as_uri())
        assert len(causes(page)) == 53
        assert not page.locator("select:visible").count()
