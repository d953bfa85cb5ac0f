"""The page in headless Chromium. Every test also fails on a console error or a request."""

import json
import os
import shutil

import PIL.Image
import pytest

ODD = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture
def url(project, report):
    """Day: 50 old misses of large cars. Night: 2 new misses of small objects, 1 false positive."""
    cars = [f"car,{30 * n},0,{30 * n + 20},20" for n in range(51)]
    truths = {"day": cars, "night": [f"{ODD},0,0,6,6", f"{ODD},40,0,46,6"]}
    day = ["car,0.9,0,0,20,20"]
    candidate = {"day": day, "night": [f"{ODD},0.1,0,0,6,6", "car,0.7,60,60,90,90"]}
    baseline = {"day": day, "night": [f"{ODD},0.9,0,0,6,6", f"{ODD},0.9,40,0,46,6"]}
    rest = f"""
        sizes: {{small: {{max_side: 10}}, large: rest}}
        slices: {{night: {{images: night}}, every: {{images: "*"}}}}
        gates: [{{class: {json.dumps(ODD)}, slice: night, max_misses: 0}}, max_misses: 99]
    """
    spec = project.scene(truths, candidate, rest, baseline)
    spec.write_text(spec.read_text().replace("path: truth", "path: truth, images: pictures"))
    for image in truths:
        PIL.Image.new("L", (1600, 100)).save(project.write(f"pictures/{image}.png"))
    return report().path.as_uri()


@pytest.fixture
def page(browser, url):
    page, problems = browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda sent: sent.url.startswith((url, "data:")) or problems.append(sent))
    page.set_default_timeout(10_000)
    page.goto(url)
    yield page
    page.close()
    assert problems == []


def causes(page):
    return sorted(page.locator(".exhibits figure:visible b").all_inner_texts())


def test_filters(page):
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
        assert page.inner_text("output") == "Showing 36 of 53"
    page.select_option("[name=slice]", label="night")
    page.select_option("[name=class]", label="car")
    assert causes(page) == ["background"]
    page.select_option("[name=size]", label="small")
    assert (causes(page), page.inner_text("output")) == ([], "None on this page match")


def test_the_keyboard_goes_from_a_failure_to_its_mistakes(page):
    def tab_to(text):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText.trim()") == text:
                return page.keyboard.press("Enter")
        return pytest.fail(f"Tab does not reach {text!r}")

    tab_to("See the mistakes")
    assert causes(page) == ["low score", "not detected"]
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowUp")
    assert page.evaluate("document.activeElement.name") == "kind"
    assert causes(page) == []
    tab_to("Clear")
    tab_to("Show more")
    assert len(causes(page)) == 53


def test_crops_are_not_smoothed_and_outlines_can_be_hidden(page):
    crop = page.locator(".exhibits image").first
    assert crop.evaluate("crop => getComputedStyle(crop).imageRendering") == "pixelated"
    assert page.locator(".exhibits .truth:visible").count()
    page.get_by_label("truth", exact=True).uncheck()
    assert not page.locator(".exhibits .truth:visible").count()
    assert page.locator(".exhibits .baseline:visible").count()


def test_both_schemes_fit_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert len(backgrounds) == 2


def test_without_scripts_every_mistake_is_shown(browser, url):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(url)
        assert len(causes(page)) == 53
        assert not page.locator("select:visible").count()
