"""The group index beside code-loader's dict and pandas: 10 million ids in groups of 1,000."""

import gc
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from rowpane import GroupIndex
from rowpane.compat import code_loader as drop_in

os.environ.update(TL_DISABLE_ANALYTICS="1", IS_TENSORLEAP_PLATFORM="true")

IDS, GROUP, LOOKUPS = 10_000_000, 1000, 1_000_000
SIZES = np.full(IDS // GROUP, GROUP)
DICT = "code-loader's dict"


def scattered(count):
    """Distinct 53-bit ints in no order."""
    rng = np.random.default_rng(0)
    return rng.permutation(np.cumsum(rng.integers(1, 2**53 // count, count)))


def nested(ids, kind):
    groups = ids.reshape(-1, GROUP).tolist()
    return groups if kind == "int" else [[f"{id:024x}" for id in group] for group in groups]


def seconds(function, *arguments):
    """Times a call, but not the freeing of its result."""
    start = time.perf_counter()
    _result = function(*arguments)
    return time.perf_counter() - start


def locators():
    """code-loader's own locator, and the drop-in's."""
    from code_loader import LeapLoader

    loader = LeapLoader("", "")
    original = loader._locate_group
    drop_in.install()
    replacement = loader._locate_group
    drop_in.uninstall()
    return {"rowpane": replacement, DICT: original}


def response_of(groups):
    from code_loader.contract.datasetclasses import PreprocessResponse
    from code_loader.contract.enums import DataStateType

    return PreprocessResponse(sample_ids=groups, state=DataStateType.training)


@pytest.fixture(scope="module")
def ids():
    return scattered(IDS)


@pytest.mark.parametrize("count", [IDS, 10_000])
@pytest.mark.parametrize("kind", ["int", "str"])
@pytest.mark.timeout(900)
def test_lists_and_single_lookups(compare, kind, count):
    ids = scattered(count)
    groups = nested(ids, kind)
    asked = np.random.default_rng(1).choice(ids, LOOKUPS)
    asked = [id for group in nested(asked, kind) for id in group]
    locate = locators()
    responses = {name: response_of(groups) for name in locate}

    def build_dict():
        responses[DICT]._group_pos_cache = None
        return seconds(locate[DICT], responses[DICT], asked[0])

    if count == IDS:
        compare(
            f"Ids: build from nested lists of {kind}s",
            {"rowpane": lambda: seconds(GroupIndex, groups), DICT: build_dict},
            units=count,
            unit="ids",
            targets={DICT: 30.0 if kind == "int" else 20.0},
        )
    for id in asked[:1000]:
        ours, theirs = (locate[name](responses[name], id) for name in locate)
        assert ours[0] is theirs[0] and ours[1] == theirs[1]

    def look_up(locate, response):
        for id in asked:
            locate(response, id)

    gc.collect()
    compare(
        f"Ids: one lookup through the drop-in, among {count:,} {kind}s",
        {name: lambda name=name: look_up(locate[name], responses[name]) for name in locate},
        units=LOOKUPS,
        unit="lookups",
        targets={DICT: 1.0 if count == IDS else 1 / 1.3},
        rounds=5,
    )


def test_arrays(compare, ids):
    def pandas_index():
        index = pd.Index(ids)
        assert index.is_unique
        return index

    compare(
        "Ids: build from an int64 array",
        {
            "rowpane": lambda: seconds(GroupIndex.from_arrays, ids, SIZES),
            "pandas": lambda: seconds(pandas_index),
        },
        units=IDS,
        unit="ids",
        targets={"pandas": 8.0},
        rounds=5,
    )
    ours, theirs = GroupIndex.from_arrays(ids, SIZES), pandas_index()
    asked = np.random.default_rng(1).choice(ids, LOOKUPS)
    groups, positions = ours.locate_many(asked)
    assert np.array_equal(groups * GROUP + positions, theirs.get_indexer(asked))
    compare(
        "Ids: `locate_many` on an int64 array",
        {"rowpane": lambda: ours.locate_many(asked), "pandas": lambda: theirs.get_indexer(asked)},
        units=LOOKUPS,
        unit="lookups",
        targets={"pandas": 3.0},
        rounds=7,
    )


@pytest.mark.parametrize("pattern", ["multiples of 2^32", "strings with a long shared prefix"])
def test_patterned_ids(compare, ids, pattern):
    if pattern == "multiples of 2^32":
        random, patterned = ids, np.arange(IDS) << 32
    else:
        rng = np.random.default_rng(2)
        letters = rng.integers(97, 123, (LOOKUPS, 80), np.uint8)
        random = letters.view("S80")[:, 0].astype("T")
        patterned = np.strings.rjust(np.arange(LOOKUPS).astype("T"), 80, "x")
    sizes = SIZES[: len(random) // GROUP]

    def build_and_ask(ids):
        return GroupIndex.from_arrays(ids, sizes).locate_many(ids)

    compare(
        f"Ids: build and look up {pattern}",
        {"rowpane": lambda: build_and_ask(patterned), "random ids": lambda: build_and_ask(random)},
        units=len(random),
        unit="ids",
        targets={"random ids": 0.5},
    )


def test_memory(record, ids):
    each = GroupIndex.from_arrays(ids, SIZES).nbytes / IDS
    record("Ids: memory, ints", f"{each:.1f} bytes an id", target="16", met=each <= 16)
    over = GroupIndex(nested(ids, "str")).nbytes / IDS - 24
    record(
        "Ids: memory, strings", f"{over:.1f} bytes over a string's own", target="14", met=over <= 14
    )
    dense = [range(start, start + GROUP) for start in ids[: len(SIZES)].tolist()]
    each = GroupIndex(dense).nbytes / len(dense)
    record(
        "Ids: memory, a range a group",
        f"{each:.0f} bytes a group",
        target="none for an id",
        met=each < 64,
    )


def test_load(compare, ids, tmp_path):
    GroupIndex.from_arrays(ids, SIZES).save(tmp_path / "ids")
    assert GroupIndex.load(tmp_path / "ids").locate(ids[-1]) == (len(SIZES) - 1, GROUP - 1)
    compare(
        "Ids: `GroupIndex.load`",
        {
            "rowpane": lambda: seconds(GroupIndex.load, tmp_path / "ids"),
            "building it": lambda: seconds(GroupIndex.from_arrays, ids, SIZES),
        },
        units=IDS,
        unit="ids",
        targets={"building it": 100.0},
    )


INTEGRATION = """
import numpy as np
from code_loader.contract.datasetclasses import PreprocessResponse
from code_loader.contract.enums import DataStateType
from code_loader.inner_leap_binder import leapbinder_decorators as real

@real.tensorleap_preprocess()
def preprocess():
    groups = np.load("ids.npy").reshape(-1, 1000).tolist()
    return [
        PreprocessResponse(sample_ids=groups, state=DataStateType.training),
        PreprocessResponse(sample_ids=[[0]], state=DataStateType.validation),
    ]

@real.tensorleap_input_encoder("x", channel_dim=-1)
def x(idx, preprocess):
    return np.float32(idx)[:, None]
"""
WORKER = """
import os, sys, time
start = time.perf_counter()
from code_loader import LeapLoader
from code_loader.contract.enums import DataStateEnum
if sys.argv[1] == "rowpane":
    from rowpane.compat.code_loader import install
    install()
id = int(sys.argv[2])
assert LeapLoader(os.getcwd(), "entry.py").get_samples(DataStateEnum.training, [id]).index == [id]
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""


@pytest.mark.timeout(900)
def test_a_workers_start_up(compare, ids, tmp_path):
    np.save(tmp_path / "ids.npy", ids)
    (tmp_path / "entry.py").write_text(INTEGRATION)

    def start(name):
        command = [sys.executable, "-c", WORKER, name, str(ids[-1])]
        return float(subprocess.check_output(command, cwd=tmp_path))

    compare(
        "Ids: a code-loader worker's start-up, from its imports to its first sample",
        {name: lambda name=name: start(name) for name in ("rowpane", DICT)},
        units=IDS,
        unit="ids",
        targets={},
    )
