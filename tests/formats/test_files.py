"""Finding and opening files, on any system and with any build of the libraries."""

import errno
import ntpath
import os
import subprocess
import sys

import pytest
import yaml

from pytest_detgate.core.errors import SpecError
from pytest_detgate.core.yaml import load_yaml
from pytest_detgate.formats.parsing.files import walk
from tests.formats.samples import TABLE, T

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


@posix_only
def test_walk_follows_links_once_and_gives_only_regular_files(data, project):
    data.write(dict.fromkeys(["m/b", "m/.a", "m/sub/c", "m/.git/d", "elsewhere/e"], ""))
    root = project.path / "m"
    (root / "linked").symlink_to(project.path / "elsewhere")
    (root / "sub/loop").symlink_to(root)
    os.mkfifo(root / "pipe")
    found = [file.relative_to(root).as_posix() for file in walk(root, skip=[".git"])]
    assert found == [".a", "b", "linked/e", "sub/c"]


@posix_only
def test_a_pipe_among_the_labels_is_refused_and_not_waited_for(data, project):
    data.write({"truth/a.txt": "uav 0 0 1 1"})
    os.mkfifo(project.path / "truth/b.txt")
    assert "truth/b.txt: is a pipe or a device" in data.error(TABLE)


def test_a_folder_that_cannot_be_read_is_an_error(data, monkeypatch):
    data.write({"truth/a.txt": "uav 0 0 1 1", "truth/night/b.txt": "uav 0 0 1 1"})
    real_scandir = os.scandir

    def scandir(path):
        if str(path).endswith("night"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert "truth/night: cannot be read: Permission denied" in data.error(TABLE)


def test_a_data_yaml_whose_image_files_are_on_two_drives(data, monkeypatch):
    data.write({"data.yaml": "names: [uav]\nval: [c/images, d/images]"})
    for drive in "cd":
        data.write({f"{drive}/images/a.png": "", f"{drive}/labels/a.txt": T})

    real_commonpath = ntpath.commonpath

    def on_windows(folders):
        return real_commonpath([f"{name.split(os.sep)[-2]}:/images" for name in folders])

    monkeypatch.setattr(os.path, "commonpath", on_windows)
    error = data.error("{format: yolo, path: data.yaml}")
    assert "data.yaml:2: the image files of the split 'val' are on more than one drive" in error


def test_yaml_is_read_without_libyaml(tmp_path, monkeypatch):
    monkeypatch.delattr(yaml, "CBaseLoader", raising=False)
    path = tmp_path / "a.yaml"
    path.write_text("a: [no, 010]\nb:\nc: ''")
    document = load_yaml(path)
    assert document == {"a": ["no", "010"], "b": None, "c": ""}
    assert document.lines == {"a": 1, "b": 2, "c": 3}
    for text, message in [(b"a: 1\nb: [", ":2: is not valid"), (b"a: 1\n\xff", ":2: is not UTF-8")]:
        path.write_bytes(text)
        with pytest.raises(SpecError, match=message):
            load_yaml(path)


BAR = """
import io, multiprocessing, sys, threading
from pytest_detgate.core import progress
progress.DELAY_SECONDS = 0
with progress.progress_bar(None, "reading", 1, "file") as bar:
    bar.update()
print("tqdm" in sys.modules)
with progress.progress_bar(terminal := io.StringIO(), "reading", 1, "file") as bar:
    bar.update(1.5)
    print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
print("reading" in terminal.getvalue())
"""


def test_a_progress_bar_starts_no_thread_and_fixes_no_start_method():
    shown = subprocess.check_output([sys.executable, "-Werror", "-c", BAR], text=True)
    assert shown.split() == ["False", "1", "None", "True"]
