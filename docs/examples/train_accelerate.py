"""Accelerate, with the loader's state in its checkpoints.

    accelerate launch train_accelerate.py sales/ checkpoint/

The files hold the columns `store`, `day` and `units`.
"""

import os
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

import rowpane.torch

EPOCHS, SAVE_EVERY = 2, 5


def main(data: str, checkpoint: str) -> None:
    accelerator = Accelerator()
    windows = rowpane.Windows(
        data, series="store", time="day", inputs="units", context=8, targets="units", horizon=2
    )
    loader = rowpane.torch.Loader(
        windows, batch_size=16, rank=accelerator.process_index, world_size=accelerator.num_processes
    )
    model = torch.nn.Linear(8, 2)
    # The loader stays out of `prepare`, which would split each rank's share among the ranks again.
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    accelerator.register_for_checkpointing(loader)
    if os.path.exists(checkpoint):
        accelerator.load_state(checkpoint)

    for _ in range(loader.epoch, EPOCHS):
        for step, batch in enumerate(loader, 1):
            batch = send_to_device(batch, accelerator.device)
            errors = (model(batch["inputs"].float()) - batch["targets"]).abs().mean(dim=1)
            optimizer.zero_grad()
            accelerator.backward((errors * batch["sample_valid"]).mean())
            optimizer.step()
            if step % SAVE_EVERY == 0:
                accelerator.save_state(checkpoint)
    accelerator.end_training()


if __name__ == "__main__":
    main(*sys.argv[1:])
