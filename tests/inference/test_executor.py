import multiprocessing
import os
import re
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from distributed import Client, LocalCluster

from pytest_detgate.inference import executor as spread
from tests.inference.graphs import HEIGHT, WIDTH, colour_finder

NAMES = [f"{number:02}" for number in range(40)]


def model_in(folder, die_on=None):
    """Finds each image's own car, and logs when a worker unpickles it."""

    def log(name, line):
        with open(folder / f"{name}.log", "a") as file:
            file.write(f"{line}\n")

    class Model:
        def __getstate__(self):
            return "weights"

        def __setstate__(self, state):
            log("loads", os.getpid())

        def __call__(self, path):
            if path.stem == die_on and not (folder / "died.log").exists():
                log("died", os.getpid())
                os._exit(9)
            log("seen", path.stem)
            x = int(path.stem)
            return [[x, 0, x + 1, 9, 0.9, "car"]]

    return Model()


@pytest.fixture
def lab(lab):
    for number, name in enumerate(NAMES):
        pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
        pixels[:9, number] = 255
        lab.image_file(f"{name}.png", pixels)
        lab.project.tables("truth", {name: [f"car {number} 0 {number + 1} 9"]})
    lab.spec("fixture: model, executor: pool")
    return lab


@pytest.fixture(scope="module")
def dask():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client.get_executor()


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes", "dask"])
def pool(request):
    return request.getfixturevalue(request.param)


def test_each_worker_loads_once_and_each_image_is_seen_once(lab, pool):
    assert lab.counts(model=model_in(lab.path), pool=pool) == (40, 0, 0)
    assert lab.log("seen") == NAMES
    loads = lab.log("loads")
    assert len(loads) == len(set(loads))
    assert bool(loads) != isinstance(pool, ThreadPoolExecutor)


def test_a_pool_that_outlives_the_run_does_not_keep_its_model(lab, pool):
    lab.counts(model=model_in(lab.path), pool=pool)
    assert lab.counts(model=lambda path: [[0, 0, 1, 9, 0.9, "car"]], pool=pool) == (1, 39, 39)


def test_an_onnx_model_runs_on_workers(lab, pool):
    pytest.importorskip("onnxruntime")
    colour_finder(lab.path / "model.onnx", "yolov8", {"names": ["car"]}, (1, 1, HEIGHT, WIDTH))
    lab.spec("onnx: model.onnx, executor: pool")
    assert lab.counts(pool=pool) == (40, 0, 0)
    lab.spec("onnx: model.onnx, executor: pool, input_size: [32, 32]")
    assert re.match(r"gate.detgate.yaml:2: \S*model.onnx cannot be run", lab.error(pool=pool))


def test_the_earliest_failure_is_the_one_reported(lab, pool):
    def model(path):
        time.sleep(0.1 if path.stem == "03" else 0)
        return [] if path.stem < "03" else pytest.skip("no GPU")

    assert lab.error(model=model, pool=pool).startswith("images/03.png: the model of fixture")


def test_a_killed_dask_worker_loses_nothing(lab, dask):
    assert lab.counts(model=model_in(lab.path, die_on="20"), pool=dask) == (40, 0, 0)
    assert lab.log("died")


class Losing(Executor):
    """Fails the batch of one image, as Dask may when a worker dies."""

    def __init__(self, times):
        self.times = times

    def submit(self, function, *arguments):
        future = Future()
        if str(arguments[-1][0].path).endswith("08.png") and self.times:
            self.times -= 1
            future.set_exception(ValueError("not enough values to unpack"))
        else:
            future.set_result(function(*arguments))
        return future


def test_a_batch_that_the_executor_loses_is_sent_once_more(lab):
    assert lab.counts(model=model_in(lab.path), pool=Losing(times=1)) == (40, 0, 0)
    assert lab.log("seen") == NAMES
    message = lab.error(model=model_in(lab.path), pool=Losing(times=2))
    assert "the executor failed on the batch that starts at images/08.png: ValueError" in message


def test_dask_really_runs_a_failed_batch_again(lab, dask):
    detect, stumbled = model_in(lab.path), str(lab.path / "stumbled")

    class Stumbling:
        def __getstate__(self):
            return detect

        def __setstate__(self, state):
            self.detect = state
            with suppress(FileExistsError):
                os.mkdir(stumbled)
                raise OSError("the mount was away")

        def __call__(self, path):
            return self.detect(path)

    assert lab.counts(model=Stumbling(), pool=dask) == (40, 0, 0)
    assert os.path.isdir(stumbled)


def test_a_killed_process_is_an_error(lab):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        message = lab.error(model=model_in(lab.path, die_on="20"), pool=pool)
    assert "the executor failed on the batch that starts at images/" in message
    assert "BrokenProcessPool" in message


def test_a_model_that_cannot_be_pickled_needs_threads(lab, threads, processes):
    lock, model = threading.Lock(), model_in(lab.path)

    def locked(path):
        with lock:
            return model(path)

    assert lab.counts(model=locked, pool=threads) == (40, 0, 0)
    assert "cannot be sent to the executor's workers" in lab.error(model=locked, pool=processes)


class LastFirst(Executor):
    """Finishes the newest batch first."""

    def __init__(self):
        self.waiting, self.most_waiting, self.largest_batch = [], 0, 0

    def submit(self, function, *arguments):
        self.waiting.append((future := Future(), function, arguments))
        self.most_waiting = max(self.most_waiting, len(self.waiting))
        self.largest_batch = max(self.largest_batch, len(arguments[-1]))
        threading.Timer(0.02, self.finish_one).start()
        return future

    def finish_one(self):
        future, function, arguments = self.waiting.pop()
        future.set_result(function(*arguments))


def test_work_is_bounded_and_may_return_in_any_order(lab, monkeypatch):
    monkeypatch.setattr(spread, "MOST_IN_FLIGHT", 9)
    monkeypatch.setattr(spread, "MOST_PER_BATCH", 2)
    monkeypatch.setattr(spread, "FEWEST_BATCHES", 1)
    pool = LastFirst()
    assert lab.counts(model=model_in(lab.path), pool=pool) == (40, 0, 0)
    assert pool.most_waiting <= 9
    assert pool.largest_batch == 2


def test_an_executor_that_is_closed_cancels_or_is_none_is_an_error(lab, threads):
    class Cancelling(Executor):
        def submit(self, *arguments):
            (future := Future()).cancel()
            return future

    threads.shutdown()
    assert "after shutdown" in lab.error(model=print, pool=threads)
    assert "CancelledError" in lab.error(model=print, pool=Cancelling())
    assert "client.get_executor()" in lab.error(model=print, pool=None)


def test_finished_batches_stay_cached_and_are_checked_on_the_executor(lab):
    lab.cars(*NAMES)
    lab.conftest("""
        @pytest.fixture
        def pool():
            from concurrent.futures import ThreadPoolExecutor

            log("pools", "started")
            with ThreadPoolExecutor(2) as pool:
                yield pool
    """)
    lab.spec("fixture: detector, depends_on: conftest.py, executor: pool")
    trap = lab.project.write("fail-on-20")
    lab.project.run().assert_outcomes(errors=2)
    first = lab.log("seen")
    trap.unlink()
    assert sorted(first + lab.seen_by_passing_run()) == sorted([*NAMES, "00", "20"])
    assert lab.seen_by_passing_run() == ["00", "20"]
    assert len(lab.log("pools")) == 3


OWN_MODEL = """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import pytest

    def detect(path):
        return [[x := int(path.stem), 0, x + 1, 9, 0.9, "car"]] * %d

    @pytest.fixture
    def model():
        return detect

    @pytest.fixture
    def pool():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool
"""


def test_a_worker_never_runs_the_model_of_another_folders_conftest(lab):
    lab.project.write("conftest.py", OWN_MODEL % 1)
    lab.project.write("night/conftest.py", OWN_MODEL % 2)
    lab.project.spec("extends: ../gate.detgate.yaml", "night/gate")
    lab.project.write("test_late.py", "def test(): pass")  # It puts its folder first on sys.path.
    run = lab.project.pytester.runpytest_subprocess
    run("night").assert_outcomes(passed=1, failed=1)
    result = run("--ignore=gate.detgate.yaml")
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.fnmatch_lines(["*a worker of the executor imported 'conftest' from *"])


def test_a_worker_that_imported_the_model_before_an_edit_is_an_error(lab):
    def model(path):
        from edited_model import COPIES

        return [[x := int(path.stem), 0, x + 1, 9, 0.9, "car"]] * COPIES

    lab.project.pytester.syspathinsert()
    lab.project.write("edited_model.py", "COPIES = 1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert lab.counts(model=model, pool=pool) == (40, 0, 0)
        lab.project.write("edited_model.py", "COPIES = 1")
        assert lab.counts(model=model, pool=pool) == (40, 0, 0)
        lab.project.write("edited_model.py", "COPIES = 2")
        assert "imported 'edited_model' from " in lab.error(model=model, pool=pool)
