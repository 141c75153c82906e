"""Writes a file completely or not at all."""

from __future__ import annotations

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block ends without an error.

    Standard output, a pipe or a device cannot be replaced, and is written to as it is.
    """
    path = Path(path)
    check_writable(path)
    try:
        descriptor = _find_descriptor(path)
        if descriptor is not None or _is_special(path):
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                yield stream
        else:
            with _write_and_rename(path.resolve()) as temporary:
                yield temporary
    except OSError as error:
        if error.errno and (not error.filename or str(error.filename).endswith(".part")):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def check_writable(path: Path) -> None:
    """Raise the error that writing `path` would meet, so that no long work comes before it."""
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if _find_descriptor(path) is not None:
        return
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
    if _is_special(path):
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "Its folder is not writable", str(path))


def is_stream(path: Path) -> bool:
    """Return whether `path` is standard output, a pipe or a device, so that no file is replaced."""
    return _find_descriptor(path) is not None or _is_special(path)


def _is_special(path: Path) -> bool:
    """Return whether `path` exists and is not a regular file."""
    return path.exists() and not path.is_file()


def _find_descriptor(path: Path) -> int | None:
    """Return the open descriptor behind a path such as /dev/stdout, which reopening would empty."""
    while path.exists():
        if path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _write_and_rename(target: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file beside `target`, and rename it to `target` if no error occurs."""
    temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                _copy_permissions(target.stat(), temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, temporary: Path) -> None:
    """Give the file `temporary` the owner, group and mode in `old`, as far as is allowed."""
    # Only root may give a file away, and some file systems keep no owner or mode.
    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError, AttributeError):
            os.chown(temporary, *owner)
    with suppress(OSError):
        temporary.chmod(stat.S_IMODE(old.st_mode))
