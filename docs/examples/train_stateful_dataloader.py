"""torchdata's StatefulDataLoader, whose workers share out a step that is written in Python.

    python train_stateful_dataloader.py sales/ checkpoint.pt

The files hold the columns `store`, `day` and `units`.
"""

import os
import sys

import numpy as np
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import rowpane.torch

EPOCHS, SAVE_EVERY = 2, 5


def compress(batch: rowpane.Batch) -> rowpane.Batch:
    return batch | {"inputs": np.arcsinh(batch["inputs"], dtype=np.float32)}


def main(data: str, checkpoint: str) -> None:
    windows = rowpane.Windows(
        data, series="store", time="day", inputs="units", context=8, targets="units", horizon=2
    )
    loader = rowpane.torch.Loader(windows.map(compress), batch_size=16)
    batches = StatefulDataLoader(loader, batch_size=None, num_workers=2)
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.Adam(model.parameters())

    parts, first_epoch = {"model": model, "optimizer": optimizer, "batches": batches}, 0
    if os.path.exists(checkpoint):
        first_epoch, states = torch.load(checkpoint)
        for name, state in states.items():
            parts[name].load_state_dict(state)

    for epoch in range(first_epoch, EPOCHS):
        for step, batch in enumerate(batches, 1):
            optimizer.zero_grad()
            (model(batch["inputs"]) - batch["targets"]).abs().mean().backward()
            optimizer.step()
            if step % SAVE_EVERY == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save((epoch, states), f"{checkpoint}~")
                os.replace(f"{checkpoint}~", checkpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
