"""Start-up and 10,000 unlabeled fetches on a million ids, beside code-loader."""

import os

import numpy as np
import pytest

from rowpane.compat import code_loader as drop_in
from rowpane.contract import Integration, PreprocessResponse, State

os.environ.update(TL_DISABLE_ANALYTICS="1", IS_TENSORLEAP_PLATFORM="true")

IDS, GROUP, FETCHES = 1_000_000, 1000, 10_000
ASKED = np.random.default_rng(0).integers(0, IDS, FETCHES).tolist()

PRELUDE = """
import types
import numpy as np
from code_loader.contract.datasetclasses import PreprocessResponse
from code_loader.contract.enums import DataStateType as State
from code_loader.inner_leap_binder import leapbinder_decorators as real

data = types.SimpleNamespace(**{k.removeprefix("tensorleap_"): v for k, v in vars(real).items()})
"""
SCRIPT = f"""
@data.preprocess()
def preprocess():
    states = (State.training, State.validation)
    return [PreprocessResponse(sample_ids=[[0]], state=state) for state in states]

@data.unlabeled_preprocess()
def unlabeled():
    groups = np.arange({IDS}).reshape(-1, {GROUP}).tolist()
    return PreprocessResponse(sample_ids=groups, state=State.unlabeled)

@data.input_encoder("x", channel_dim=-1)
def x(idx, preprocess):
    return [np.full(8, id, np.float32) for id in idx]

@data.metadata("odd")
def odd(idx, preprocess):
    return [id % 2 == 1 for id in idx]
"""


def fetch_all(data, state):
    samples = [data.get_sample(state, id) for id in ASKED]
    assert [sample.inputs["x"][0] for sample in samples] == ASKED
    assert [sample.metadata["odd"] for sample in samples] == [id % 2 == 1 for id in ASKED]


@pytest.mark.timeout(1800)
def test_unlabeled_fetches(compare, tmp_path):
    import code_loader
    from code_loader.contract.enums import DataStateEnum

    (tmp_path / "entry.py").write_text(PRELUDE + SCRIPT)

    def ours():
        data = Integration()
        exec(
            SCRIPT,
            {"data": data, "np": np, "PreprocessResponse": PreprocessResponse, "State": State},
        )
        fetch_all(data, State.unlabeled)

    def original():
        code_loader.leap_binder.__init__()
        fetch_all(code_loader.LeapLoader(str(tmp_path), "entry.py"), DataStateEnum.unlabeled)

    def installed():
        drop_in.install()
        try:
            original()
        finally:
            drop_in.uninstall()

    compare(
        "Contract: start-up and 10,000 unlabeled fetches on a million ids",
        {"rowpane": ours, "code-loader under install()": installed, "code-loader": original},
        units=FETCHES,
        unit="fetches",
        targets={"code-loader": 10.0},
        # The original takes minutes.
        rounds=1,
    )
