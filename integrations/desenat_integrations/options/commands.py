"""The options of the commands that use a trained model: a checkpoint, an evaluation, and scoring."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from desenat_integrations.options.declaring import Options, option


@dataclass(frozen=True, init=False)
class CheckpointOptions(Options):
    model: str | None = option(None, "In place of a run: package.module:factory, or a backbone.")
    weights: Path | None = option(None, "Its weights, from torch.save or safetensors.")
    weights_key: str | None = option(None, "Where they are in that file, such as ema. [default: a usual key]")
    model_option: list | None = option(None, "KEY=VALUE, a keyword argument for the model's factory.")
    class_names: str | None = option(
        None, "Its classes in the order of its logits, such as chair,table. [default: the data's]"
    )
    task: str = option("classes", "parts, for a part --model.")
    channels_first: bool = option(False, "--model takes (B, 3+F, N).")
    select: str | None = option(
        None, "The position or key of the logits, if --model returns a tuple or a dict."
    )
    one_hot: bool = option(False, "A part --model takes one-hot categories.")
    parts_last: bool = option(False, "A part --model returns (B, N, P).")


@dataclass(frozen=True, init=False)
class VariantOptions(Options):
    """One way of evaluating a model: the keys of a study's `[evaluations.NAME]`."""

    benchmark: str | None = option(
        None, "pointcloud_c, modelnet40_c, shapenet_c, or package.module:Name. [default: the task's first]"
    )
    protocol: str | None = option(
        None,
        "deployed: corrupt each scan, then prepare it as predict does. official: corrupt the prepared cloud, "
        "and score every point. paper: normalise again, and keep 1,024 points. paconv: for parts, as "
        "official, with mIoU over all parts as the main form. "
        "[default: official for a published dataset or --files, else deployed]",
    )
    saliency: bool = option(False, "Also drop the 100 and 200 points that the model needs most.")
    defence: str | None = option(None, "Wrap the model in this test-time defence.")
    defence_options: dict = field(default_factory=dict)
    model_options: dict = field(default_factory=dict)


@dataclass(frozen=True, init=False)
class SetOptions(Options):
    """Which sets are scored."""

    data: Path | None = option(None, "Generate the sets from this dataset's test split. [default: the run's]")
    files: Path | None = option(None, "Read the sets here: the official files, or `desenat corrupt`'s.")
    subset: int | None = option(None, "Score only this many shapes, taken evenly by class.", least=1)
    corruptions: str | None = option(None, "Score only these, such as jitter,rotate, or none. [default: all]")
    seed: int | None = option(None, "Of the generated sets. [default: 0]", least=0)
    viewpoint: bool = option(False, "Also generate and score a one-sided scan, outside every mean.")
    partial: bool = option(False, "With --files, score what is there if files are missing.")
    keep_seen: bool = option(False, "Also score the shapes that the run was trained on.")

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        if self.data and self.files:
            raise ValueError("give either --data, to generate the sets, or --files, to read them")
        if self.files and (self.seed is not None or self.viewpoint):
            raise ValueError("--seed and --viewpoint go with --data: the sets in --files are already made")
        if self.partial and not self.files:
            raise ValueError("--partial goes with --files")


@dataclass(frozen=True, init=False)
class ScoringOptions(Options):
    """Arguments of `scores.attribute`, which has their defaults."""

    regions: int | None = option(None, "Players in a cloud. [default: 32]", least=1)
    permutations: int | None = option(None, "Orders of the regions to sample. [default: 2]", least=1)
    payoff: str | None = option(None, "probability or logit. [default: probability]")
    removal: str | None = option(None, "drop, or repeat for a model that needs every point. [default: drop]")
    shortcut: str | None = option(
        None, "Run only the head on coalitions: auto (where exact), always or never. [default: auto]"
    )
    seed: int | None = option(None, "Of the permutations. [default: the run's]", least=0)
