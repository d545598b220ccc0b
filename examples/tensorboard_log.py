"""A watcher that logs every run to TensorBoard as it trains. It needs `pip install tensorboard`.

bench run --all --plugin examples/tensorboard_log.py
tensorboard --logdir tensorboard
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import charbench


def log_runs(events: Iterable[charbench.RunEvent]) -> None:
    """Writes each run's losses to the directory `tensorboard`."""
    from torch.utils.tensorboard import SummaryWriter  # imported here, as it is slow

    writers: dict[str, SummaryWriter] = {}
    for event in events:
        if event.run not in writers:
            row = re.sub(r"[^\w=.-]", "_", event.label)
            writers[event.run] = SummaryWriter(Path("tensorboard", row, f"seed-{event.seed}-{event.run}"))
        writer = writers[event.run]
        if event.status == "training":
            writer.add_scalar("loss/train", event.train_loss, event.tokens)
            if event.val_loss is not None:
                writer.add_scalar("loss/val", event.val_loss, event.tokens)
            for name in ("lr", "gradient_norm", "aux_loss"):
                if (latest := getattr(event, name)) is not None:
                    writer.add_scalar(f"training/{name}", latest, event.tokens)
            writer.flush()
        else:
            for name, value in event.figures.items():
                writer.add_scalar(f"final/{name}", value, event.tokens)
            writers.pop(event.run).close()


@charbench.hookimpl
def register_watchers(register: Callable[..., None]) -> None:
    register("tensorboard", log_runs)
