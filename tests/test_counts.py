"""What makes an epoch fast, held by counts: bytes read, rows decoded, buffers mapped and jobs."""

import itertools
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowpane
from order_sources import Recorder, indices
from tables import assert_same_batch, panel, write

FILES, FILE_ROWS, ROW_GROUP = 4, 400_000, 50_000
COLUMNS = [f"x{number}" for number in range(4)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("counts"), np.random.default_rng(0)
    for file in range(FILES):
        columns = {name: rng.random(FILE_ROWS, np.float32) for name in [*COLUMNS, "unused"]}
        columns["s"] = (file * FILE_ROWS + np.arange(FILE_ROWS)) // 2000
        write(folder / f"{file}.parquet", columns, row_group_size=ROW_GROUP)
    return folder


def windows_of(folder, **options):
    return rowpane.Windows(folder, series="s", inputs=COLUMNS, context=100, **options)


def stored_bytes(folder):
    footers = [pq.read_metadata(path) for path in folder.iterdir()]
    groups = [it.row_group(at) for it in footers for at in range(it.num_row_groups)]
    return sum(it.column(at).total_compressed_size for it in groups for at in range(len(COLUMNS)))


@pytest.mark.parametrize("batch_size", [8, 64])
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_reads_and_decodes_once_what_does_not_fit(folder, shuffle, batch_size):
    windows = windows_of(folder, stride=100, memory="8MiB", threads=2)
    for _ in rowpane.Loader(windows, batch_size, shuffle=shuffle):
        assert windows.counters["cache_bytes"] <= windows.memory
    assert 1 <= windows.counters["rows_decoded"] / (FILES * FILE_ROWS) <= 1.1
    assert 1 <= windows.counters["bytes_read"] / stored_bytes(folder) <= 1.15


def test_a_later_epoch_reads_nothing_that_fits(folder):
    windows = windows_of(folder, stride=100)
    loader, counts = rowpane.Loader(windows, shuffle=True), []
    for _ in range(2):
        assert sum(len(batch["inputs"]) for batch in loader) == len(windows)
        counts.append((windows.counters["bytes_read"], windows.counters["rows_decoded"]))
    assert counts[0] == counts[1]


def test_batches_reuse_their_buffers(folder):
    windows = windows_of(folder, stride=10, threads=2)
    loader = rowpane.Loader(windows, 512, shuffle=True)
    for _ in loader:
        pass
    before = windows.counters["buffers_mapped"]
    assert sum(1 for _ in loader) > 250
    assert windows.counters["buffers_mapped"] - before <= 8


FAULTS = """
import resource, sys, rowpane
windows = rowpane.Windows(
    sys.argv[1], series="s", inputs=sys.argv[2:], context=100, stride=100, memory="8MiB", threads=1
)
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in rowpane.Loader(windows, 64):
        pass
print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's page faults")
def test_decoding_reuses_its_memory(folder):
    faulted = int(subprocess.check_output([sys.executable, "-c", FAULTS, folder, *COLUMNS]))
    assert faulted < stored_bytes(folder) / 4


@pytest.mark.parametrize("options", [{}, {"world_size": 3, "rank": 2, "lanes": 6}])
def test_small_batches_are_made_several_at_a_time(options):
    sizes, settings = [5000, 5003], {"shuffle": True, **options}
    joined, single = Recorder(sizes), Recorder(sizes, _sample_bytes=2**20)
    for source in (joined, single):
        source.group_bytes = sizes
    batches = list(rowpane.Loader(joined, 8, **settings))
    for found, expected in zip(batches, rowpane.Loader(single, 8, **settings), strict=True):
        assert_same_batch(found, expected)
    assert joined.submitted * 20 < single.submitted == len(batches)


def test_batches_of_one_job_stay_apart_and_come_before_an_error(tmp_path):
    columns = panel([5000])
    columns["x"] = pa.array(columns["t"], mask=columns["t"] == 100)
    loader = iter(rowpane.Loader(rowpane.Rows(write(tmp_path / "a.parquet", columns)), 4))
    batches = list(itertools.islice(loader, 25))
    with pytest.raises(rowpane.DataError, match="row 100"):
        next(loader)
    clean = rowpane.Rows(tmp_path / "a.parquet", columns=["t"])
    for batch in rowpane.Loader(clean, 4):
        assert batch["t"].tolist() == batch["sample_index"].tolist()
        assert batch["t"].flags.c_contiguous
        batch["t"][:] = -1
    assert [it["x"].tolist() for it in batches] == indices(batches)
