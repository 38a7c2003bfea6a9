"""Lightning, whose checkpoints hold the loader's state.

    torchrun --nproc-per-node 4 train_lightning.py sales/ checkpoints/

The files hold the columns `store`, `day` and `units`.
"""

import os
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import rowpane.torch


class Forecaster(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(8, 2)

    def on_train_start(self) -> None:
        """Corrects Lightning's count of batches done, which is off on another world size."""
        loader = self.trainer.train_dataloader
        progress = self.trainer.fit_loop.epoch_loop.batch_progress
        done = len(loader) - (0 if progress.is_last_batch else loader.remaining)
        shift = done - progress.current.ready
        for name in ("ready", "started", "processed", "completed"):
            setattr(progress.current, name, getattr(progress.current, name) + shift)

    def training_step(self, batch: rowpane.Batch) -> torch.Tensor:
        errors = (self.linear(batch["inputs"].float()) - batch["targets"]).abs().mean(dim=1)
        return (errors * batch["sample_valid"]).mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def main(data: str, folder: str) -> None:
    windows = rowpane.Windows(
        data, series="store", time="day", inputs="units", context=8, targets="units", horizon=2
    )
    # No DataLoader around it. It finds its rank once Lightning has started the process group.
    loader = rowpane.torch.Loader(windows, batch_size=16)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        strategy="ddp",
        max_epochs=2,
        use_distributed_sampler=False,
        callbacks=ModelCheckpoint(
            folder, "latest", every_n_train_steps=5, enable_version_counter=False
        ),
        logger=False,
    )
    latest = os.path.join(folder, "latest.ckpt")
    trainer.fit(Forecaster(), loader, ckpt_path=latest if os.path.exists(latest) else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
