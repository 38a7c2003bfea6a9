"""DDP that restarts from its checkpoint in mid-epoch, on any number of ranks.

    torchrun --nproc-per-node 4 train_ddp.py sales/ checkpoint.pt

The files hold the columns `store`, `day` and `units`.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import rowpane.torch

EPOCHS, SAVE_EVERY = 2, 5


def main(data: str, checkpoint: str) -> None:
    dist.init_process_group("gloo")  # on GPUs: "nccl", with the model and batches moved there
    windows = rowpane.Windows(
        data, series="store", time="day", inputs="units", context=8, targets="units", horizon=2
    )
    loader = rowpane.torch.Loader(windows, batch_size=16)
    model = DistributedDataParallel(torch.nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters())

    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if os.path.exists(checkpoint):
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    for _ in range(loader.epoch, EPOCHS):
        for step, batch in enumerate(loader, 1):
            errors = (model(batch["inputs"].float()) - batch["targets"]).abs().mean(dim=1)
            optimizer.zero_grad()
            (errors * batch["sample_valid"]).mean().backward()  # repeated samples count for nothing
            optimizer.step()
            if step % SAVE_EVERY == 0 and dist.get_rank() == 0:  # all ranks have the same state
                torch.save(
                    {name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}~"
                )
                os.replace(f"{checkpoint}~", checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
