import pytest

from pytest_detgate import SpecError
from tests.baseline.scenes import BOX, HIT, STRAY, TRUTH, finds, frames, one_truth_each, only

DAY, NIGHT = frames(10, "day/"), frames(10, "night/")
SLICES = "slices: {day: {images: day/*}, night: {images: night/*}}"


@pytest.fixture
def traded(project):
    """The candidate gains three by day and loses three at night, where one was missed before."""

    def write(gates):
        old = finds(DAY + NIGHT, but=[*DAY[:3], NIGHT[0]])
        new = finds(DAY + NIGHT, but=NIGHT[:4]) | {NIGHT[1]: [f"UAV 0.2 {BOX}"]}
        project.scene(one_truth_each(DAY + NIGHT), new, f"{SLICES}\ngates: {gates}", baseline=old)

    return write


def test_equal_totals_do_not_hide_a_loss_at_night(project, traded):
    traded("[{slice: [all, day, night], max_misses_increase: 0, max_new_misses: 0}]")
    assert {name: (gate.outcome, gate.value) for name, gate in project.gates().items()} == {
        "all::max_misses_increase": ("passed", 0),
        "all::max_new_misses": ("failed", 3),
        "all::day-max_misses_increase": ("passed", -3),
        "all::day-max_new_misses": ("passed", 0),
        "all::night-max_misses_increase": ("failed", 3),
        "all::night-max_new_misses": ("failed", 3),
    }


def test_a_failure_lists_the_new_before_the_old_and_the_summary_shows_the_change(project, traded):
    traded("[{class: UAV, slice: night, max_miss_rate: 10%}]")
    project.run().stdout.fnmatch_lines(
        [
            "miss rate 40.0% (4 of 10) is over the limit of 10% (1 allowed); baseline 10.0%",
            "*night: 10 images",
            "newly missed (3)",
            "  night/001  6x6 at 100,100  low score*0.20, was 0.80",
            "also missed by the baseline (1)",
            "  night/000  6x6 at 100,100  not detected",
            "*95% interval of this rate: 12.2% to 73.8%.",
            "all *UAV*4 -> 4 (=)*",
            "day *UAV*3 -> 0 (-3)*",
            "night *UAV*1 -> 4 (+3)*10.0% -> 40.0% (+30.0)*",
        ]
    )


@pytest.mark.parametrize(
    ("limit", "outcome", "value", "worked_out"),
    [
        ("max_miss_rate_increase: 30%", "passed", 0.3, 0.3),
        ("max_miss_rate_increase: 29.9%", "failed", 0.3, 0.299),
        ("max_recall_decrease: 0.3", "passed", 0.3, 0.3),
        ("max_recall_decrease: 0.29", "failed", 0.3, 0.29),
        ("max_misses_increase: 3", "passed", 3, 3),
        ("max_misses_increase: 300%", "passed", 3, 3),
        ("max_misses_increase: 299%", "failed", 3, 2.99),
        ("max_true_positives_decrease: 33%", "failed", 3, 2.97),
        ("max_true_positives_decrease: 34%", "passed", 3, 3.06),
        ("max_new_misses: 3", "passed", 3, 3),
        ("max_new_misses: 2", "failed", 3, 2),
        ("max_ap_decrease: 20%", "passed", 0.2, 0.2),
        ("max_ap_decrease: 19%", "failed", 0.2, 0.19),
    ],
)
def test_limits_are_exact_points_on_rates_and_shares_on_counts(
    project, traded, limit, outcome, value, worked_out
):
    traded(f"[{{slice: night, {limit}}}]")
    gate = only(project.gates())
    assert gate.outcome == outcome
    assert (gate.value, gate.limit) == pytest.approx((value, worked_out))


def test_any_rise_from_none_breaches_a_share(project):
    gates = "gates: [{max_false_positives_increase: 500%}]"
    project.scene({"a": [TRUTH]}, {"a": [HIT, STRAY]}, gates, baseline=finds("a"))
    assert only(project.gates()).outcome == "failed"


@pytest.mark.parametrize(
    ("key", "opposite"),
    [
        ("max_recall_increase", "max_recall_decrease"),
        ("max_misses_decrease", "max_misses_increase"),
    ],
)
def test_a_limit_on_an_improvement_names_the_opposite_key(project, traded, key, opposite):
    traded(f"[{{{key}: 0}}]")
    with pytest.raises(SpecError, match=opposite):
        project.evaluate()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([STRAY], [STRAY], 0),
        ([STRAY], ["UAV 0.9 302 301 341 340"], 0),
        ([STRAY], ["UAV 0.6 400 400 440 440"], 1),
        ([STRAY], [STRAY, STRAY], 1),
        ([STRAY, STRAY], [STRAY], 0),
        ([STRAY], ["bird 0.6 300 300 340 340"], 1),
        (["UAV 0.1 300 300 340 340"], [STRAY], 1),
        ([], [HIT], 1),
        (["UAV 0.6 5 5 5 5"], ["UAV 0.6 5 5 5 5"], 0),
    ],
    ids=["same", "shifted", "elsewhere", "doubled", "halved", "class", "louder", "twin", "point"],
)
def test_new_false_positives_pair_one_to_one(project, old, new, expected):
    rest = "classes: [UAV, bird]\ngates: [{max_new_false_positives: 0}]"
    project.scene({"a": [TRUTH]}, {"a": [HIT, *new]}, rest, baseline={"a": [HIT, *old]})
    assert only(project.gates()).value == expected


def test_a_counterpart_must_be_in_the_same_image(project):
    old, new = {"a": [HIT, STRAY], "b": [HIT]}, {"a": [HIT], "b": [HIT, STRAY]}
    project.scene(one_truth_each("ab"), new, "gates: [{max_new_false_positives: 0}]", baseline=old)
    gate = only(project.gates())
    assert [(group.total, group.first[0].image) for group in gate.mistakes] == [(1, "b")]


def test_a_false_positive_that_grows_into_another_size_is_not_new(project):
    rest = """
        sizes: {small: {max_side: 10}, large: rest}
        gates: [{size: large, max_new_false_positives: 0, max_false_positives_increase: 0}]
        """
    old, new = {"a": [HIT, "UAV 0.6 0 0 10 10"]}, {"a": [HIT, "UAV 0.6 0 0 10 11"]}
    project.scene({"a": [TRUTH]}, new, rest, baseline=old)
    assert [gate.value for gate in project.evaluate().gates] == [0, 1]


def with_baseline_keys(project, keys):
    spec = project.path / "gate.detgate.yaml"
    spec.write_text(spec.read_text().replace("path: baseline", f"path: baseline, {keys}"))


def test_a_live_baseline_has_its_own_min_score(project):
    model = {"a": [HIT], "b": [f"UAV 0.2 {BOX}"]}
    project.scene(one_truth_each("ab"), model, "gates: [{max_new_misses: 0}]", baseline=model)
    assert only(project.gates()).value == 0
    with_baseline_keys(project, "min_score: 0.1")
    assert only(project.gates()).value == 1


@pytest.mark.parametrize("old", [{"a": []}, {"a": [f"UAV 0.1 {BOX}"]}], ids=["empty", "faint"])
def test_a_baseline_that_detects_nothing_makes_no_model_look_good(project, old):
    project.scene({"a": [TRUTH]}, finds("a"), "gates: [{max_misses_increase: 0}]", baseline=old)
    assert "the baseline has no detection" in project.error()


def test_a_candidate_that_detects_nothing_has_not_cut_its_false_positives(project):
    gates = "gates: [{max_false_positives_increase: 0, max_new_false_positives: 0}]"
    project.scene({"a": [TRUTH]}, {"a": []}, gates, baseline={"a": [HIT, STRAY]})
    assert "no detection" in project.error()


def test_a_baseline_silent_in_a_slice_needs_a_list_that_covers_the_set(project):
    rest = f"{SLICES}\ngates: [{{slice: night, max_misses_increase: 0}}]"
    new = finds(DAY + NIGHT, but=NIGHT[1:])
    project.scene(one_truth_each(DAY + NIGHT), new, rest, baseline=finds(DAY))
    assert "`list`" in project.error()
    with_baseline_keys(project, "list: seen.txt")
    project.write("seen.txt", "\n".join(DAY))
    assert "night/000" in project.error()
    project.write("seen.txt", "\n".join(DAY + NIGHT))
    assert project.error().startswith("weak: ")
    spec = project.path / "gate.detgate.yaml"
    spec.write_text(spec.read_text() + "accept: {weak: it was never trained on the night}")
    assert only(project.gates()).value == -1


def test_a_baseline_whose_path_is_wrong_is_an_error(project):
    project.scene({"a": [TRUTH]}, finds("a"), "gates: [{max_new_misses: 0}]", baseline={})
    (project.path / "baseline").rmdir()
    assert "baseline" in project.error()


def test_count_if_ignores_a_truth_for_both_models(project):
    truths = {"a": [TRUTH, "UAV 0 0 50 50"]}
    old, new = {"a": [HIT, "UAV 0.9 0 0 50 50"]}, {"a": ["UAV 0.9 0 0 50 50"]}
    spec = project.scene(truths, new, "gates: [{max_new_misses: 0}]", baseline=old)
    assert only(project.gates()).value == 1
    spec.write_text(spec.read_text().replace("path: truth", "path: truth, count_if: {min_side: 7}"))
    result = project.evaluate()
    assert result.passed
    assert result.summary.total.baseline == result.summary.total.candidate


def test_an_export_that_lacks_a_slice_is_not_forgiven_as_chance(project):
    rest = f"""
        {SLICES}
        gates:
          - slice: night
            significance: 0.05
            max_false_positives_increase: 0
            max_misses_increase: 0
        """
    project.scene(one_truth_each(DAY + NIGHT), finds(DAY), rest, baseline=finds(DAY + NIGHT[:4]))
    assert not project.evaluate().passed


def test_a_model_that_is_blind_to_a_class_does_not_regress_against_itself(project):
    gates = "gates: [{class: each, max_misses_increase: 0, max_precision_decrease: 0}]"
    project.scene({"a": [TRUTH, "bird 0 0 9 9"]}, finds("a"), gates)
    assert project.evaluate(update=True).update == "written"
    assert project.evaluate().passed


def test_a_baseline_that_lacks_the_file_of_a_class_is_an_error(project):
    project.tables("truth", {"a": [TRUTH, "bird 0 0 9 9"]})
    project.tables("old", {"UAV": [f"a 0.8 {BOX}"]})
    project.tables("new", {"UAV": [f"a 0.8 {BOX}"], "bird": ["a 0.8 50 50 59 59"]})
    project.spec("""
        truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2]}
        predictions: {format: voc-results, path: new, pixels: edges}
        baseline: {format: voc-results, path: old, pixels: edges}
        min_score: 0.25
        gates: [{class: [UAV, bird], max_new_misses: 0}]
        """)
    uav, bird = project.evaluate().gates
    assert (uav.outcome, bird.outcome) == ("passed", "error")
    assert "It has no detection of 'bird'" in bird.message


@pytest.mark.parametrize(
    ("files", "outcome"),
    [(["UAV_L"], "error"), (["UAV_L", "UAV_S"], "passed"), (["UAV"], "passed")],
)
def test_a_baseline_that_lacks_the_file_of_one_merged_label(project, files, outcome):
    project.tables("truth", {"a": [TRUTH, "UAV 0 0 50 50"]})
    project.tables("old", dict.fromkeys(files, ()) | {files[0]: ["a 0.8 0 0 50 50"]})
    project.tables("new", {"UAV_L": ["a 0.8 0 0 50 50"], "UAV_S": ["a 0.8 70 70 76 76"]})
    project.spec("""
        truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2]}
        predictions: {format: voc-results, path: new, pixels: edges}
        baseline: {format: voc-results, path: old, pixels: edges}
        min_score: 0.25
        classes: {UAV: [UAV_S, UAV_L]}
        gates: [{max_new_misses: 0}]
        """)
    assert only(project.gates()).outcome == outcome


def test_a_baseline_on_the_very_files_of_the_candidate_is_pointed_out(project):
    spec = project.scene({"a": [TRUTH]}, finds("a"), "gates: [{max_new_misses: 0}]", baseline={})
    spec.write_text(spec.read_text().replace("path: baseline", "path: predictions"))
    assert "are the same files" in " ".join(project.evaluate().notes)


@pytest.mark.parametrize(
    "source",
    [
        "path: old",
        "path: old, list: seen.txt",
        "path: old/uav.txt",
        "path: [old/uav.txt, old/more.txt]",
    ],
)
def test_a_class_missing_from_a_folder_of_baseline_tables(project, source):
    project.tables("old", {"uav": ["a uav 1 0 0 9 9"], "more": ["b uav 1 60 0 69 9"]})
    project.write("seen.txt", "a\nb")
    columns = "columns: [image, class, score, x1, y1, x2, y2]"
    project.scene(
        {"a": ["uav 0 0 9 9", "bird 20 0 29 9", "bird 40 0 49 9"], "b": []},
        {"a": ["uav 1 0 0 9 9", "bird 1 20 0 29 9"]},
        f"baseline: {{format: table, {source}, {columns}}}\n"
        "gates: [{class: bird, max_new_misses: 0}]",
    )
    assert project.error().startswith("weak: ")


@pytest.mark.parametrize("doubled", ["a", "abc"], ids=["in part", "whole"])
def test_a_baseline_written_twice_excuses_no_false_positive(project, doubled):
    gates = "gates: [{max_false_positives_increase: 0}]"
    old = finds("abc") | {image: [HIT, HIT] for image in doubled}
    new = finds("abc") | {image: [HIT, STRAY] for image in doubled}
    project.scene(one_truth_each("abc"), old, gates)
    result = project.run("--detgate-update")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(
        ["*written more than once. One of them is 'a'*", "*was not updated*"]
    )
    project.scene({}, new, gates, baseline=old)
    assert "written more than once. One of them is 'a'" in project.error()
