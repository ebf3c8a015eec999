"""The options that describe a model which was trained elsewhere."""

from dataclasses import dataclass

from desenat_integrations.options.declaring import Options, option


@dataclass(frozen=True, init=False)
class CheckpointOptions(Options):
    model: str | None = option(None, "In place of a run: package.module:factory, or a backbone.")
    weights: str | None = option(None, "Its weights, from torch.save or safetensors.")
    weights_key: str | None = option(None, "Where they are in that file, such as ema. [default: a usual key]")
    model_option: list | None = option(None, "KEY=VALUE, a keyword argument for the model's factory.")
    class_names: str | None = option(
        None, "Its classes in the order of its logits, such as chair,table. [default: the data's]"
    )
    task: str | None = option(None, "parts, for a part --model. [default: classes]")
    channels_first: bool = option(False, "--model takes (B, 3+F, N).")
    select: str | None = option(
        None, "The position or key of the logits, if --model returns a tuple or a dict."
    )
    one_hot: bool = option(False, "A part --model takes one-hot categories.")
    parts_last: bool = option(False, "A part --model returns (B, N, P).")
