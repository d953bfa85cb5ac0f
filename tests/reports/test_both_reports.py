"""What holds for the HTML and the Markdown report alike."""

import re

import lxml.html
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from pytest_detgate.reports.html import render_html
from pytest_detgate.reports.markdown import render_markdown

from .conftest import text_of
from .results import gate, mistakes, run, spec, summary


def html_page(result):
    html = render_html(result)
    assert len(html.encode()) < 10_000_000
    return lxml.html.fromstring(html).body


def markdown_page(result):
    markdown = render_markdown(result)
    assert len(markdown.encode()) < 60_000
    return lxml.html.fromstring(MarkdownIt("gfm-like").render(markdown))


@pytest.fixture(params=[html_page, markdown_page])
def page(request):
    return request.param


def headline(page):
    return text_of(page.xpath("(.//h1 | .//h2)[1]")[0])


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        (run(spec(gate("passed"))), "Passed"),
        (run(spec(gate("passed"), gate("xfailed"), gate("skipped"))), "Passed"),
        (run(spec(gate("passed"), gate("failed"))), "Failed"),
        (run(spec(gate("passed"), gate("error"))), "Failed"),
        (run(spec(gate("passed")), spec(gate("failed"))), "Failed"),
        (run(spec(gate("passed")), errors=("b.detgate.yaml:3: unknown key",)), "Failed"),
        (run(spec(gate("passed"), update="refused")), "Failed"),
        (run(errors=("no gate gave a verdict",)), "Failed"),
        (run(), "Nothing was checked"),
        (run(spec()), "Nothing was checked"),
        (run(spec(gate("skipped"))), "Nothing was checked"),
    ],
)
def test_headline(page, result, verdict):
    assert headline(page(result)).endswith(verdict)


def test_every_reason_is_shown(page):
    gates = [
        gate("failed", "a", rules="the rules", mistakes=mistakes("frame7"), advice=("advice",)),
        gate("error", "b", message="labels.txt:3: broken\nsecond line"),
        gate("skipped", "c", message="no truths here"),
        gate("xfailed", "d", remark="a known gap"),
        gate("passed", "e", remark="not significant"),
    ]
    result = run(spec(*gates, notes=("a note",), update="written"), errors=("not collected",))
    text = text_of(page(result)).replace("known to fail", "xfailed")
    for expected in [
        "1 error outside the gates, 1 failed, 1 error, 1 passed, 1 xfailed, 1 skipped",
        *("the message of a", "the rules", "frame7", "advice", "labels.txt:3: broken second line"),
        *("no truths here", "a known gap", "not significant", "a note", "not collected"),
        "baseline was updated",
    ]:
        assert expected in text


def test_the_errors_are_counted_as_the_terminal_counts_them(project, report):
    project.spec("gates: [")
    project.run().assert_outcomes(errors=1)
    shown = report()
    assert "stopped early" in shown.markdown
    for text in (shown.markdown, shown.texts("//header")[0]):
        assert "1 error outside the gates" in text


def test_an_error_that_stops_many_gates_is_shown_once(page):
    gates = [gate("error", f"c{n}", message="no such folder") for n in range(50)]
    text = text_of(page(run(spec(*gates))))
    assert text.count("no such folder") == 1
    assert "and 49 more gates" in text


def test_a_forgiven_breach_is_not_folded_away(page):
    gates = [gate("passed", f"c{n}") for n in range(50)]
    shown = page(run(spec(*gates, gate("passed", remark="not significant"))))
    assert "not significant" in text_of(shown.xpath(".//details[@open]")[0])


@pytest.mark.parametrize(
    "name",
    [
        "a|b",
        "a\\|b\\",
        "`a`",
        "``` b",
        "<script>alert(1)</script>",
        '"><img src=x>',
        "</details></pre></code>",
        "[a](https://example.com) ![b](c)",
        "https://example.com www.example.com a@example.com",
        "@someone #12 :smile:",
        "**a** _b_ ~~c~~ $d$ &amp;",
        "a\n\n# b\n```\n<b>",
        "{{ 7 * 7 }}",
        "小型无人机",
    ],
)
def test_names_stay_text(page, name):
    def result(text):
        explained = {"rules": text, "mistakes": mistakes(text), "advice": (text,)}
        gates = [
            gate("failed", text, **explained),
            gate("error", text),
            gate("skipped", text),
            gate("xfailed", text, remark=text),
        ]
        table = replace(summary([text], text, text), rules=text)
        return run(spec(*gates, path=text, notes=(text,), summary=table), errors=(text,))

    plain, odd = page(result("plain")), page(result(name))
    assert [element.tag for element in odd.iter()] == [element.tag for element in plain.iter()]
    cells = [element.text_content() for element in odd.xpath(".//td | .//th")]
    assert name.replace("\n", "\\n") in cells


def test_markdown_keeps_names_where_no_mention_or_link_is_made():
    gates = [gate(outcome, "@me", remark="@me") for outcome in ("failed", "error", "skipped")]
    table = replace(summary(["@me"], "@me", "@me"), rules="@me")
    shown = markdown_page(run(spec(*gates, path="@me", notes=("@me",), summary=table)))
    assert "@me" in shown.text_content()
    assert "@" not in "".join(shown.xpath(".//text()[not(ancestor::code)]"))


def test_ten_thousand_gates_keep_their_failures_and_count_the_rest(page):
    names = [f"c{n}" for n in range(10_000)]
    gates = [gate("passed", name) for name in names[:-1]] + [gate("failed", names[-1])]
    shown = page(run(spec(*gates, summary=summary(names))))
    text = text_of(shown)
    assert "the message of c9999" in text
    assert "c9999" in [text_of(cell) for cell in shown.xpath(".//td | .//th")]
    left_out = int(re.search(r"Left out: ([\d,]+) more gates", text)[1].replace(",", ""))
    assert left_out + text.count("::max_miss_rate") == 10_000
    assert re.search(r"Left out: [\d,]+ rows", text)


def test_many_failures_with_long_names_fit(page):
    long = "无<`" * 300
    explained = {"mistakes": mistakes(long, 20), "message": f"{long}\n" * 80}
    gates = [gate("failed", f"{long}{n}", **explained) for n in range(200)]
    shown = page(run(spec(*gates, notes=(long,) * 200), errors=(long,) * 200))
    assert headline(shown).endswith("Failed")
    assert "200 failed" in text_of(shown)
    assert "Left out" in text_of(shown)


def test_a_failing_spec_comes_first_among_thousands(page):
    specs = [spec(gate("passed"), path=f"s{n}", summary=summary("abc")) for n in range(2000)]
    text = text_of(page(run(*specs, spec(gate("failed"), path="the last"))))
    assert text.index("the last") < text.index("s0")
    assert "1 failed, 2,000 passed" in text
    assert re.search(r"Left out: [\d,]+ more specs", text)
