"""A folder's spec gates the model of that folder's fixtures, or is an error."""

import textwrap

import pytest


@pytest.fixture
def lab(lab):
    lab.cars("a", "b", "c")
    lab.conftest()
    lab.project.write("weights.bin", "1")
    lab.spec("fixture: detector")
    return lab


def spec_in(lab, folder, conftest, predictions="fixture: detector"):
    text = (lab.path / "gate.detgate.yaml").read_text().replace("fixture: detector", predictions)
    text = text.replace("path: truth", "path: ../truth").replace(": images", ": ../images")
    lab.project.spec(text, f"{folder}/gate")
    if conftest is not None:
        lab.project.write(f"{folder}/conftest.py", conftest)


def test_fixtures_of_one_name_in_two_folders_are_two_models(lab):
    spec_in(
        lab,
        "night",
        """
        import pytest

        @pytest.fixture
        def detector():
            return lambda path: [[0, 0, 5, 5, 0.9, "car"]]
        """,
    )
    lab.project.run().assert_outcomes(passed=2, failed=2)


@pytest.mark.parametrize(
    "options", [[], ["--rootdir=truth", "--confcutdir=."]], ids=["in", "outside the rootdir"]
)
def test_a_shared_fixture_is_built_from_each_folders_own_weights(lab, options):
    lab.conftest("""
        @pytest.fixture(scope="session")
        def detector(copies):
            return lambda path: find(path) * (copies if path.stem == "c" else 1)
    """)
    for folder, copies in {"day": 1, "night": 2}.items():
        fixture = f"import pytest\n@pytest.fixture(scope='session')\ndef copies(): return {copies}"
        spec_in(lab, folder, fixture)
    result = lab.project.run("day", "night", *options)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.re_match_lines([r".*(was built for day/|false positives: 1 is over)"])


FETCHING = """
    def fetch(request, name, default=1):
        try:
            return request.getfixturevalue(name)
        except pytest.FixtureLookupError:
            return default

    @pytest.fixture(scope="session")
    def net(copies):
        return copies

    @pytest.fixture(scope="%s")
    def detector(request):
        copies = fetch(request, "%s")
        return lambda path: find(path) * (copies if path.stem == "c" else 1)
"""
COPIES = "import pytest\n@pytest.fixture(scope='session')\ndef copies(): return %d"


@pytest.mark.parametrize(
    ("scope", "name", "by_day", "outcome"),
    [
        ("session", "copies", COPIES % 1, "ERROR"),
        ("session", "copies", "", "ERROR"),
        ("session", "net", COPIES % 1, "ERROR"),
        ("module", "net", COPIES % 1, "ERROR"),
        ("module", "copies", COPIES % 1, "FAILED"),
    ],
    ids=["overridden", "by default", "through another", "only the other is shared", "not shared"],
)
def test_a_fixture_that_fetches_its_weights_never_serves_another_folder(
    lab, scope, name, by_day, outcome
):
    lab.conftest(FETCHING % (scope, name))
    spec_in(lab, "day", by_day)
    spec_in(lab, "night", COPIES % 2)
    result = lab.project.run("day", "night")
    result.stdout.re_match_lines([f"{outcome} night/gate.detgate.yaml::all::max_false_pos"])
    assert result.parseoutcomes()["passed"] >= 2


def test_a_model_that_a_test_built_from_its_own_weights_serves_no_gate(lab):
    lab.conftest(FETCHING % ("session", "copies"))
    spec_in(lab, "night", COPIES % 2)
    lab.project.write("early_test.py", COPIES % 1 + "\ndef test(detector): assert detector")
    result = lab.project.run("early_test.py", "night")
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.fnmatch_lines(["*'detector' was built for early_test.py, where 'copies' is*"])


def test_the_cache_of_a_fixture_that_fetches_its_weights_is_each_folders_own(lab):
    lab.conftest(FETCHING % ("session", "copies"))
    for folder, copies in {"day": 1, "night": 2}.items():
        spec_in(lab, folder, COPIES % copies, "fixture: detector, depends_on: ../weights.bin")
    lab.project.run("day").assert_outcomes(passed=2)
    lab.project.run("night").assert_outcomes(passed=1, failed=1)


def test_a_shared_fixture_may_fetch_others_where_no_folder_can_override_them(lab):
    lab.conftest(FETCHING % ("session", "copies") + textwrap.indent(COPIES % 1, "    "))
    spec_in(lab, "day", None)
    spec_in(lab, "night", None)
    lab.project.write("early_test.py", "def test(detector): assert detector")
    lab.project.run("early_test.py", "day", "night").assert_outcomes(passed=5)


def test_a_shared_fixture_that_reads_options_serves_every_folder_in_one_pass(lab):
    lab.conftest("""
        @pytest.fixture(scope="session")
        def detector(request, tmp_path_factory, worker_id):
            request.addfinalizer(lambda: log("verbosity", request.config.getoption("verbose")))
            return find
    """)
    for folder, copies in {"day": 1, "night": 2}.items():
        spec_in(lab, folder, COPIES % copies)
    lab.project.write("early_test.py", COPIES % 3 + "\ndef test(copies, detector): assert detector")
    lab.project.run("early_test.py", "day", "night").assert_outcomes(passed=5)
    assert set(lab.log("seen")) == {"a", "b", "c"}


def test_an_installed_plugins_autouse_fixture_is_no_reason_for_an_error(lab):
    lab.project.write("site/faking-1.dist-info/METADATA", "Name: faking\nVersion: 1")
    lab.project.write("site/faking-1.dist-info/entry_points.txt", "[pytest11]\nfaking = faking")
    lab.project.write(
        "site/faking.py",
        """
        import pytest

        @pytest.fixture(scope="session", autouse=True)
        def locale(request):
            print("the plugin ran", request.getfixturevalue("pytestconfig"))
        """,
    )
    lab.project.pytester.syspathinsert(lab.path / "site")
    spec_in(lab, "day", "")
    spec_in(lab, "night", "")
    result = lab.project.run("-s", "day", "night")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["*the plugin ran*"])
    assert lab.log("seen") == ["a", "a", "b", "c"]


def test_an_override_that_returns_nothing_can_still_choose_another_model(lab, monkeypatch):
    monkeypatch.setenv("COPIES", "1")
    lab.conftest("""
        @pytest.fixture(scope="session")
        def choose():
            pass

        @pytest.fixture(scope="session")
        def detector(choose):
            copies = int(os.environ["COPIES"])
            return lambda path: find(path) * copies
    """)
    choose = "@pytest.fixture(scope='session')\ndef choose(): os.environ['COPIES'] = '2'"
    spec_in(lab, "night", f"import os, pytest\n{choose}")
    lab.project.run("gate.detgate.yaml", "night").assert_outcomes(passed=2, errors=2)


def test_a_fixture_that_builds_on_the_one_it_overrides_is_checked_through_it(lab):
    lab.conftest(FETCHING % ("session", "copies"))
    spec_in(lab, "day", COPIES % 1)
    wrapper = "\n@pytest.fixture\ndef detector(detector): return lambda path: detector(path)"
    spec_in(lab, "night", COPIES % 2 + wrapper)
    lab.project.run("day", "night").assert_outcomes(passed=2, errors=2)


@pytest.mark.parametrize("workers", [[], ["-n2", "--dist=loadfile"]])
@pytest.mark.parametrize("depends_on", ["", ", depends_on: weights.bin"])
def test_a_fixture_that_knows_its_spec_shares_nothing(lab, workers, depends_on):
    lab.conftest("""
        @pytest.fixture(scope="module")
        def detector(request):
            is_worse = request.path.name.startswith("worse")
            return lambda path: find(path) * (2 if is_worse and path.stem == "c" else 1)
    """)
    for name in ("gate", "worse"):
        lab.spec(f"fixture: detector{depends_on}", name=name)
    lab.project.run(*workers).assert_outcomes(passed=3, failed=1)


def test_fixtures_from_one_factory_are_two_models(lab):
    lab.project.pytester.syspathinsert()
    lab.project.write(
        "factory.py",
        """
        import pytest

        def finding_at(x):
            @pytest.fixture
            def detector():
                return lambda path: [[x, 10, x + 20, 20, 0.9, "car"]]

            return detector
        """,
    )
    for folder, x in {"day": 10, "night": 35}.items():
        spec_in(lab, folder, f"import factory\ndetector = factory.finding_at({x})")
    lab.project.run("day", "night").assert_outcomes(passed=2, failed=2)


@pytest.mark.parametrize("in_each_folder", [True, False])
def test_an_autouse_fixture_may_choose_the_model(lab, in_each_folder):
    choose = """
        @pytest.fixture(autouse=True)
        def choose(monkeypatch%s):
            monkeypatch.setenv("TIME", %s)
    """
    detector = """
        @pytest.fixture
        def detector():
            doubled = "c" if os.environ["TIME"] == "night" else None
            return lambda path: find(path) * (2 if path.stem == doubled else 1)
    """
    by_request = choose % (", request", "request.path.parent.name")
    lab.conftest(detector if in_each_folder else detector + by_request)
    for folder in ("day", "night"):
        own = "\n        import pytest" + choose % ("", repr(folder))
        spec_in(lab, folder, own if in_each_folder else "")
    lab.project.run("day", "night").assert_outcomes(passed=3, failed=1)


SYNCING = """
    @pytest.fixture(scope="session", autouse=%s)
    def labels():
        (HERE / "truth/c.txt").write_text(%r)

    @pytest.fixture(scope="session")
    def synced(labels):
        return find
"""
ONE_CAR, TWO_CARS = "car 10 10 30 20", "car 10 10 30 20\ncar 40 20 50 30"


@pytest.mark.parametrize(
    ("autouse", "text", "outcomes"),
    [
        (False, TWO_CARS, {"errors": 4}),
        (True, TWO_CARS, {"passed": 2, "failed": 2}),
        (False, ONE_CAR, {"passed": 4}),
    ],
    ids=["too late", "autouse", "the same labels"],
)
def test_no_gate_passes_on_labels_that_a_models_fixture_replaced(lab, autouse, text, outcomes):
    lab.conftest(SYNCING % (autouse, text))
    spec = lab.path / "gate.detgate.yaml"
    candidates = "candidates: {a: {fixture: detector}, b: {fixture: synced}}"
    spec.write_text(spec.read_text().replace("predictions: {fixture: detector}", candidates))
    result = lab.project.run()
    result.assert_outcomes(**outcomes)
    assert ("while the fixture 'synced' was loading" in result.stdout.str()) == (
        "errors" in outcomes
    )
