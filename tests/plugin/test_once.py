"""A problem that several gates share is printed once."""

import pytest

from .test_record import reports

LEAK = "leak: predictions"


@pytest.fixture
def typo(road):
    spec = road.path / "gate.detgate.yaml"
    spec.write_text(spec.read_text().replace("min_score: 0.25", "min_score: {cra: 0.25}"))
    return road


@pytest.fixture
def leaky(project):
    """The predictions are the labels. One gate fails, and two would pass."""
    truths = {f"{number}": [f"car {number} 0 {number + 9} 9"] for number in range(12)}
    copies = {image: [rows[0].replace("car", "car 1")] for image, rows in truths.items()}
    gates = "gates: [{max_misses: 0}, {min_true_positives: 13}, {max_false_positives: 0}]"
    project.scene(truths, copies, gates)
    return project


@pytest.mark.parametrize(
    ("selection", "first", "others"),
    [([], "car::small-max_miss_rate", 4), (["-k", "large"], "car::large-max_miss_rate", 1)],
)
def test_an_error_is_shown_by_the_first_selected_gate(typo, workers, selection, first, others):
    result, texts, data = reports(typo, *workers, *selection)
    result.assert_outcomes(errors=others + 1)
    assert [text.count("'cra'") for text in texts] == [1, 1, 1]
    assert result.outlines.count(f"The same error as {first}.") == others
    assert {gate["message"] for gate in data["specs"][0]["gates"]} == {typo.error()}


@pytest.mark.parametrize("selection", [[], ["-k", "positives"], ["-k", "false"], ["--tb=no"]])
def test_a_sanity_check_is_shown_once(leaky, workers, selection):
    _, texts, data = reports(leaky, *workers, *selection)
    assert [text.count(LEAK) for text in texts] == [1, 1, 1]
    (check,) = data["specs"][0]["sanity"]
    for gate in data["specs"][0]["gates"]:
        assert check["message"] in [gate["message"], *gate["advice"]]


def test_the_other_gates_point_to_the_check(leaky):
    _, (terminal, *pages), _ = reports(leaky)
    assert "Stopped by the sanity check `leak` (see all::max_misses)." in terminal
    assert "explained by the sanity check `leak` (see all::max_misses)." in terminal
    for page in pages:
        assert page.index(LEAK) < page.index("min_true_positives") < page.index("(see above)")


def test_last_failed_still_shows_the_check(leaky, workers):
    leaky.run("-k", "positives")
    result, texts, _ = reports(leaky, *workers, "--lf")
    result.assert_outcomes(failed=1, errors=1)
    assert [text.count(LEAK) for text in texts] == [1, 1, 1]


@pytest.mark.parametrize(("scene", "problem"), [("typo", "'cra'"), ("leaky", LEAK)])
def test_the_summary_shows_a_problem_whose_first_gate_is_skipped(request, workers, scene, problem):
    project = request.getfixturevalue(scene)
    skipping = "def pytest_collection_modifyitems(items): items[0].add_marker('skip')"
    project.write("conftest.py", skipping)
    terminal = project.run("-rN", *workers).stdout.str()
    assert terminal.count(problem) == 1
    assert terminal.index("- detgate: gate.detgate.yaml -") < terminal.index(problem)


def test_an_accepted_check_is_shown_with_its_reason(leaky):
    spec = leaky.path / "gate.detgate.yaml"
    spec.write_text(spec.read_text() + "accept: {leak: a perfect model}\n")
    result, texts, _ = reports(leaky)
    result.assert_outcomes(passed=2, failed=1)
    assert all('"a perfect model"; raised: predictions (' in text for text in texts)


@pytest.mark.parametrize("scope", ["function", "session"])
def test_the_traceback_of_a_broken_fixture_is_shown_once(road, workers, scope):
    fixture = (
        f"@pytest.fixture(autouse=True, scope={scope!r})\ndef mount(): raise OSError('no disk')"
    )
    road.write("conftest.py", f"import pytest\n{fixture}")
    result, (terminal, *pages), data = reports(road, *workers)
    result.assert_outcomes(errors=5)
    assert [text.count("OSError: no disk") for text in (terminal, *pages)] == [1, 1, 1]
    assert terminal.count("The same error as gate.detgate.yaml::") == 4
    assert {gate["message"] for gate in data["specs"][0]["gates"]} == {"OSError: no disk"}


def test_two_faults_of_a_fixture_are_each_shown(road):
    fixture = (
        "@pytest.fixture(autouse=True)\ndef mount(request): raise OSError(request.node.nodeid)"
    )
    road.write("conftest.py", f"import pytest\n{fixture}")
    assert road.run("-rN").stdout.str().count("E   OSError: gate.detgate.yaml::") == 5
