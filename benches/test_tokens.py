"""The Tokens workload: ragged documents, packed into shuffled windows of 2,048."""

import pytest

import peers
import rowpane
from epochs import assert_same, first_epoch, seconds
from workloads import TOKEN_BATCH, TOKEN_WINDOW, TOKENS, cached, files, tokens

OPTIONS = {"explode": "tokens", "inputs": "tokens", "context": TOKEN_WINDOW, "stride": TOKEN_WINDOW}
COUNT = TOKENS // TOKEN_WINDOW


def first():
    return seconds(first_epoch(tokens(), OPTIONS, TOKEN_BATCH), COUNT)


def test_beside_datasets(compare):
    pytest.importorskip("datasets")
    packed = cached("tokens-datasets", lambda to: peers.pack_for_datasets(files(tokens())[0], to))
    windows = rowpane.Windows(tokens(), **OPTIONS)
    assert_same(windows, peers.datasets_tokens(packed, shuffle=False))
    loader = rowpane.Loader(windows, TOKEN_BATCH, shuffle=True)
    seconds(loader, COUNT)
    for name, ours, target in [
        ("first epoch, opening included", first, 2),
        ("later epochs", lambda: seconds(loader, COUNT), 10),
    ]:
        compare(
            f"Tokens: {name}",
            {"rowpane": ours, "datasets": lambda: seconds(peers.datasets_tokens(packed), COUNT)},
            units=COUNT * TOKEN_WINDOW,
            unit="tokens",
            targets={"datasets": target},
        )


def test_beside_hand_tuned(compare):
    (path,) = files(tokens())
    assert_same(rowpane.Windows(path, **OPTIONS), peers.hand_tuned_tokens(path, shuffle=False))
    compare(
        "Other shapes: int32 tokens, context 2,048",
        {"rowpane": first, "hand-tuned": lambda: seconds(peers.hand_tuned_tokens(path), COUNT)},
        units=COUNT * TOKEN_WINDOW,
        unit="tokens",
        targets={"hand-tuned": 1},
    )
