"""Sorting time-major and shuffled data, once, with DuckDB's out-of-core sort."""

import glob
import os
import platform
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from rowpane import _core
from rowpane._errors import DataError
from rowpane._terminal import ProgressBar, say

# DuckDB's sort needs about this much a thread to spill in blocks of a useful size.
_BYTES_PER_THREAD = 192 << 20
_POLL_SECONDS = 0.05


def writable(folder: str | Path) -> Path:
    """`folder` if files can be made in it, or else a private one among the temporary files."""
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return Path(folder)
    except OSError:
        user = os.getuid() if hasattr(os, "getuid") else 0
        spare = Path(tempfile.gettempdir(), f"rowpane-{user}")
        spare.mkdir(mode=0o700, exist_ok=True)
        # Someone else's folder of that name could hold anything.
        return spare if spare.lstat().st_uid == user else Path(tempfile.mkdtemp(prefix="rowpane-"))


def run(job: _core.SortJob, memory: int, threads: int) -> None:
    """Makes the job's copy, or waits for the process that is making it."""
    if not job.try_lock():
        say(f"waiting for another process, which is sorting the data into {job.path}")
        while not job.try_lock():
            time.sleep(_POLL_SECONDS)
    try:
        if not job.is_done():
            say(f"{job.reason}; sorting {job.rows:,} rows once, into {job.path}")
            # A lock may reach no further than its machine. Under it, this machine's folders can
            # only be left over from a sort that was killed.
            prefix = f"{job.path.stem}.{platform.node()}.spill-"
            for stale in job.path.parent.glob(f"{glob.escape(prefix)}*") if job.is_locked() else ():
                shutil.rmtree(stale, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=prefix, dir=job.path.parent) as spill:
                _sort(job, spill, max(memory, _BYTES_PER_THREAD), threads)
    finally:
        job.unlock()


def _sort(job: _core.SortJob, spill: str, memory: int, threads: int) -> None:
    import duckdb

    settings: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": f"{memory}B",
        "threads": max(1, min(threads, memory // _BYTES_PER_THREAD)),
        "temp_directory": spill,
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=settings) as engine:
            engine.execute("SET enable_progress_bar = false")
            engine.register("unsorted", job)
            query = "SELECT * EXCLUDE (key, tick, row), row FROM unsorted ORDER BY key, tick, row"
            # The engine sorts when the stream is opened. On the main thread, it would swallow what
            # a signal handler raises.
            with ProgressBar("sorting") as bar, ThreadPoolExecutor(1) as pool:
                stream = pool.submit(lambda: engine.sql(query).__arrow_c_stream__())
                try:
                    while wait([stream], _POLL_SECONDS).not_done:
                        bar(job.rows_sent(), job.rows)
                finally:
                    while not stream.done():
                        engine.interrupt()
                        wait([stream], _POLL_SECONDS)
            with ProgressBar("writing the sorted copy") as bar:
                job.write(_Opened(stream.result()), spill, bar)
    except duckdb.Error as error:
        job.check()
        raise DataError(
            f"sorting into {job.path} failed ({error}). Raise `memory`, or choose a `cache_dir` "
            "with more room"
        ) from error


class _Opened:
    """An Arrow stream that was opened already."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._capsule
