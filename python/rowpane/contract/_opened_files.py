"""Which data files a piece of code reads, as told by audit events."""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

BLIND_SPOTS = (
    "Only files that Python opens, and reads by rowpane.Rows, are seen: not reads by native code "
    "(pyarrow, polars, OpenCV, h5py), by other processes, or from a cache of your own. Files that "
    "other threads open meanwhile are counted too."
)

_CODE = (".py", ".pyc", ".so", ".pyd")
_watchers: list[set[str]] = []


@contextmanager
def opened_files() -> Iterator[set[str]]:
    _listen()
    paths: set[str] = set()
    _watchers.append(paths)
    try:
        yield paths
    finally:
        _watchers[:] = [other for other in _watchers if other is not paths]


@functools.cache
def _listen() -> None:
    """An audit hook cannot be removed, so there is one, which idles when nobody watches."""
    sys.addaudithook(_hear)


def _hear(event: str, args: tuple[Any, ...]) -> None:
    if not _watchers:
        return
    if event == "rowpane.read":
        paths = list(args[0].paths_of(args[1]))
    elif event == "open" and not isinstance(args[0], int) and not args[2] & os.O_WRONLY:
        paths = [path for path in [os.path.realpath(os.fsdecode(args[0]))] if _is_data(path)]
    else:
        return
    for watcher in _watchers:
        watcher.update(os.path.realpath(path) if os.path.exists(path) else path for path in paths)


def _is_data(path: str) -> bool:
    """An encoder's first call may import modules, which open files of their own."""
    folders = (os.path.dirname(os.__file__), "/proc", "/sys")
    is_system = path.startswith(tuple(os.path.realpath(folder) + os.sep for folder in folders))
    is_code = path.endswith(_CODE) or "site-packages" in path or "dist-packages" in path
    return not is_system and not is_code and os.path.isfile(path)
