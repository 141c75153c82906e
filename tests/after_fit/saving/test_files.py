"""Where models and predictions are written to and read from, and what writing leaves intact."""

import errno
import io
import json
import os
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import load
from mc3_gpu._after_fit.saving import archive
from mc3_gpu._utils.atomic import atomic_write
from tests.helpers import quick

CONTENT = {"weights": np.arange(5.0), "trees": b"abc"}


def saved(content=CONTENT):
    buffer = io.BytesIO()
    archive.write(buffer, content)
    return buffer.getvalue()


def repacked(change, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved())) as old, zipfile.ZipFile(buffer, "w", method) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return io.BytesIO(buffer.getvalue())


def write(path, data=b"new"):
    with atomic_write(path) as file:
        file.write(data)


def test_file_objects_need_not_seek_and_stay_open():
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        archive.write(pipe, CONTENT)
        assert not pipe.closed
    with open(reading, "rb") as pipe:
        np.testing.assert_equal(archive.read(pipe, False), CONTENT)
    with pytest.raises(TypeError, match="'wb'"):
        archive.write(io.StringIO(), CONTENT)


def test_a_failed_save_writes_nothing_to_a_file_object():
    buffer = io.BytesIO()
    with pytest.raises(TypeError, match="cannot be pickled"):
        archive.write(buffer, [np.ones(9), lambda: 0])
    assert buffer.getvalue() == b""


@pytest.mark.parametrize("suffix", [".npy", ".bin", ".json"])
def test_a_padded_member_is_refused_without_being_held(suffix, monkeypatch):
    monkeypatch.setattr(archive, "ORDINARY_BYTES", 1 << 20)
    file = repacked(lambda name, data: data + b" " * (name.endswith(suffix) << 24))
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        archive.read(file, False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 23


def test_a_model_that_packs_well_opens_if_memory_allows(monkeypatch):
    monkeypatch.setattr(archive, "ORDINARY_BYTES", 1 << 10)
    data = saved(np.zeros(1 << 19))
    assert archive.read(io.BytesIO(data), False).shape == (1 << 19,)
    monkeypatch.setattr(archive, "free_bytes", lambda xp: 1 << 20)
    with pytest.raises(ValueError, match="unpacks to 4 MiB, and 1 MiB"):
        archive.read(io.BytesIO(data), False)


@pytest.mark.parametrize(
    "file",
    [
        repacked(lambda name, data: data + bytes(name.endswith(".npy"))),
        repacked(
            lambda name, data: data.replace(b"(5,), }" + b" " * 14, b"(5" + b"0" * 14 + b",), }")
        ),
        repacked(lambda name, data: b"[" * 100_000 if name.endswith(".json") else data),
        repacked(lambda name, data: data, zipfile.ZIP_BZIP2),
    ],
)
def test_members_that_are_not_what_they_say(file):
    with pytest.raises(ValueError, match="damaged"):
        archive.read(file, False)


@pytest.mark.parametrize("part", [["hologram", {}], ["number_column", {"hologram": 1}]])
def test_a_part_from_a_later_release_asks_for_an_upgrade(part):
    def change(name, data):
        if name != archive.MANIFEST:
            return data
        return json.dumps(json.loads(data) | {"content": {"plain": part}})

    with pytest.raises(ValueError, match="Upgrade"):
        archive.read(repacked(change), False)


def test_permissions_and_links_outlive_a_write(tmp_path):
    path, link = tmp_path / ("long" * 63), tmp_path / "link"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    with ThreadPoolExecutor() as pool:
        pool.submit(write, link).result()
    assert link.is_symlink() and path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_read_only_file_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "kept"
    path.write_text("old")
    monkeypatch.setattr(os, "access", lambda asked, mode: asked != path)  # root may write any file
    with pytest.raises(PermissionError, match=r"read-only.*kept"):
        write(path)
    assert path.read_text() == "old"


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        archive.write(tmp_path / "pipe", CONTENT)
        np.testing.assert_equal(archive.read(pipe, False), CONTENT)
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_an_open_descriptor_is_continued(tmp_path, mode):
    with open(tmp_path / "log", mode, buffering=0) as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"before ")
        write(tmp_path / "stdout")
        log.write(b" after")
    assert (tmp_path / "log").read_text() == "before new after"


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*scores"), atomic_write(tmp_path / "scores"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())


def test_labels_from_cut_need_no_trust(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 2))
    y = pd.cut(X[:, 0], 2)
    frame = pd.DataFrame({"x": X[:, 0], "band": pd.cut(X[:, 1], 3)})
    clf = quick(["lda"], max_levels=1, class_weight={y[0]: 2}).fit(frame, y)
    clf.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(frame).tolist() == clf.predict(frame).tolist()
