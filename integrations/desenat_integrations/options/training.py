"""The options of a training run."""

import os
from dataclasses import MISSING, dataclass, field
from typing import Any, ClassVar

from desenat_integrations.options.declaring import option
from desenat_integrations.options.reading import Reading

_ADAMW = {"optimizer": "adamw", "weight_decay": 0.05, "label_smoothing": 0.0}
PRESETS: dict[str, dict[str, Any]] = {
    "auto": {},
    "quick": _ADAMW | {"epochs": 10, "lr": 5e-3, "schedule": "one_cycle"},
    "strong": {"epochs": 40, "batch_size": 64},
    "paper": _ADAMW | {"epochs": 250, "lr": 1e-3, "schedule": "cosine", "clip": 1.0, "label_smoothing": 0.2},
    "paper_apes": _ADAMW
    | {"epochs": 200, "lr": 1e-4, "schedule": "cosine", "weight_decay": 1.0, "batch_size": 8},
}


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


@dataclass(frozen=True, init=False, kw_only=True)
class TrainingOptions(Reading):
    """The defaults are the `auto` preset. A task may have others."""

    data: str = option(MISSING, "The dataset.", parse=_as_text, incidental=True)
    task: str = option("classes", "classes, or parts, which has defaults of its own.")
    model: str = option("edgemax_s", "A backbone, or package.module:factory.")
    init: str | None = option(
        None,
        "Fine-tune this run, or pretrained:NAME. Its model and reading are the defaults.",
        parse=_as_text,
    )
    method: str = option("scan_damage", "standard, damage, desenat_sd, wolfmix, ...")
    epochs: int = option(40, "Passes over the shapes. [default: by their number]", least=1)
    seed: int = option(0, "Decides the first weights and every draw.", least=0)
    split: str = option(
        "train", "The shapes to train on; fit holds out val.", choices=("train", "fit", "trainval")
    )
    train_points: int | None = option(None, "Give each step only so many random points of a cloud.", least=1)
    augment: str = option("none", "Applied beside any method.", choices=("none", "scale_shift"))
    batch_size: int = option(32, "Clouds a step, over all processes.", least=1)
    optimizer: str = option(
        "muon", "Muon leaves all but hidden matrices to AdamW.", choices=("adamw", "muon")
    )
    lr: float = option(1e-2, "The peak learning rate.", least=0)
    weight_decay: float = option(0.1, "Decoupled, as in AdamW.", least=0)
    schedule: str = option("linear", "Of the learning rate.", choices=("one_cycle", "cosine", "linear"))
    clip: float = option(0.0, "The largest gradient norm; 0 clips nothing.", least=0)
    label_smoothing: float = option(0.2, "From 0 to 1.", least=0)
    precision: str = option("fp32", "Full or mixed.", choices=("fp32", "bf16", "fp16"))
    tf32: bool = option(True, "Allow TF32 products on CUDA.")
    compile: bool = option(False, "Run each step under torch.compile.", incidental=True)
    cuda_graph: bool = option(False, "Replay each step from a CUDA graph.", incidental=True)
    stream: bool = option(False, "Read batches from disk, for data larger than memory.", incidental=True)
    cache: str | None = option(
        None, "The folder for the files that --stream reads.", parse=_as_text, incidental=True
    )
    workers: int | None = option(
        None, "Processes that read ahead for --stream. [default: 2 on a GPU]", least=0, incidental=True
    )
    options: dict = field(default_factory=dict)
    model_options: dict = field(default_factory=dict)

    shorthands: ClassVar = Reading.shorthands | {"preset": (str, f"A recipe: {', '.join(PRESETS)}.")}
