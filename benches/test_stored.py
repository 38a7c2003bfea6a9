"""`FolderDataset` against sequifier's eager dataset, on a folder that its preprocess wrote.

sequifier needs its own polars, so each run is a process with that folder on its path.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from workloads import BATCH, cached

PEER = (
    Path(os.environ.get("ROWPANE_PEERS", "~/.cache/rowpane-dev/peers")).expanduser() / "sequifier"
)
SEQUENCES, ROWS, FILES = 1000, 2_000_000, 20
TYPES = {f"i{number}": "Int64" for number in range(4)}
TYPES |= {f"f{number}": "Float32" for number in range(4)}

# Prints what an epoch took. The eager dataset's pace is even, so the start of one is enough, and
# its first batch, which shuffles, is left out. rowpane's epoch is whole, with all its decoding.
EPOCH = """
import itertools, json, re, sys, time
from types import SimpleNamespace as Config
from rowpane.compat.sequifier import FolderDataset
from sequifier.helpers import ModelWindowView
from sequifier.io.sequifier_dataset_from_folder_parquet import SequifierDatasetFromFolderParquet

def mebibytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

folder, types, batch_size, memory = json.loads(sys.argv[1])
config = Config(
    project_root=".", seed=0, global_training=Config(batch_size=batch_size, num_workers=0),
    input_columns=list(types), target_columns=list(types), column_data_types=types,
    window_stride=1, window_view=ModelWindowView(64, "causal", 1),
)
before, start = mebibytes("VmRSS"), time.perf_counter()
if memory:
    batches = FolderDataset(folder, config, memory=memory)
else:
    batches = SequifierDatasetFromFolderParquet(folder, config)
opening = time.perf_counter() - start
if not memory:
    next(batches := itertools.islice(batches, 301))
start = time.perf_counter()
windows = sum(len(batch.inputs["i0"]) for batch in batches)
rate = windows / (time.perf_counter() - start)
print(json.dumps({"rate": rate, "opening": opening, "growth": mebibytes("VmHWM") - before}))
"""


def with_sequifier(*arguments: str, folder: Path | None = None) -> str:
    path = os.pathsep.join(filter(None, [str(PEER), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def preprocess(project: Path) -> None:
    rng, rows = np.random.default_rng(0), np.arange(ROWS)
    sequences, positions = np.divmod(rows, ROWS // SEQUENCES)
    features = {
        name: rng.integers(0, 1000, ROWS) if kind == "Int64" else rng.normal(size=ROWS).astype("f4")
        for name, kind in TYPES.items()
    }
    raw = pa.table({"sequenceId": sequences, "itemPosition": positions, **features})
    pq.write_table(raw, project / "raw.parquet")
    settings = {
        "project_root": ".",
        "preprocessing_data_path": "raw.parquet",
        "read_format": "parquet",
        "write_format": "parquet",
        "merge_output": False,
        "n_cores": 1,
        "split_ratios": [1.0],
        "window_length": 129,
        "window_stride": 65,
        "batches_per_file": SEQUENCES // FILES,
    }
    (project / "p.yaml").write_text(json.dumps(settings))
    arguments = ["-m", "sequifier.sequifier", "preprocess", "--config-path", "p.yaml"]
    with_sequifier(*arguments, folder=project)


@pytest.mark.timeout(900)
def test_stored_windows(compare: Callable[..., Any], record: Callable[..., None]) -> None:
    folder = str(cached("stored", preprocess) / "data" / "raw-split0")
    budgets = {"rowpane": 256, "sequifier, eager": 0}
    runs: dict[int, list[dict[str, float]]] = {}

    def epoch(mebibytes: int) -> float:
        """The seconds that a window takes."""
        arguments = json.dumps([folder, TYPES, BATCH, mebibytes * 2**20])
        runs.setdefault(mebibytes, []).append(json.loads(with_sequifier("-c", EPOCH, arguments)))
        return 1 / runs[mebibytes][-1]["rate"]

    compare(
        "Stored windows: a shuffled epoch",
        {name: lambda budget=budget: epoch(budget) for name, budget in budgets.items()},
        units=1,
        unit="windows",
        targets={"sequifier, eager": 10.0},
    )
    epoch(64)
    peer = runs.pop(0)
    record(
        "Stored windows: first opening",
        f"{runs[256][0]['opening']:.2f} s (sequifier, eager: {peer[0]['opening']:.2f} s)",
    )
    for budget, found in runs.items():
        growth, rate = max(run["growth"] for run in found), found[-1]["rate"]
        record(
            f"Stored windows: growth with memory={budget}MiB",
            f"{growth:.0f} MiB at {rate:,.0f} windows/s (eager: {peer[0]['growth']:.0f} MiB)",
            target=f"{budget + 128} MiB",
            met=growth <= budget + 128,
        )
