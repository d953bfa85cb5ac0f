import base64
import io
from dataclasses import dataclass

import lxml.html
import msgspec
import numpy as np
import PIL.Image
import pytest

from pytest_detgate.result.evidence import Evidence

PIL.Image.init()  # pytester would unload the decoders that a run in this process imports.


def text_of(element):
    return " ".join(element.text_content().split())


@dataclass
class Report:
    path: object
    markdown: str
    run: object

    def __post_init__(self):
        self.page = lxml.html.fromstring(self.path.read_text(encoding="utf-8"))

    @property
    def evidence(self):
        return msgspec.json.decode(self.run.specs[0].evidence, type=Evidence)

    def texts(self, selector):
        return [text_of(element) for element in self.page.xpath(selector)]

    def crop(self, index=0):
        """The pixels of a crop, and those of them that lie in its first outline."""
        exhibit = self.evidence.gallery.exhibits[index]
        encoded = base64.b64decode(exhibit.crop.url.partition(",")[2])
        pixels = np.asarray(PIL.Image.open(io.BytesIO(encoded)))
        left, top, width, height = exhibit.outlines[0].at
        crop_left, crop_top, crop_width, _ = exhibit.crop.at
        edges = np.array([left, top, left + width, top + height]) - [crop_left, crop_top] * 2
        x1, y1, x2, y2 = (edges * pixels.shape[1] / crop_width).round().astype(int).clip(0)
        return pixels, pixels[y1:y2, x1:x2]


@pytest.fixture
def report(project):
    """Runs the project's specs and gives both reports."""

    def run(*arguments):
        options = ["--detgate-html=out/report.html", "--detgate-markdown=out/report.md"]
        hooks = project.pytester.inline_run(*options, *arguments)
        plugins = hooks.getcall("pytest_sessionfinish").session.config.pluginmanager
        markdown = (project.path / "out/report.md").read_text(encoding="utf-8")
        run = plugins.get_plugin("detgate-recorder").run
        return Report(project.path / "out/report.html", markdown, run)

    return run
