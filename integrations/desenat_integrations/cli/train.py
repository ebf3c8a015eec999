"""`desenat train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import option_flags, parse_pairs
from desenat_integrations.options.training import TrainingOptions


@option_flags(TrainingOptions)
def train(
    out: Annotated[Path, Option(help="The run's folder. The same command continues it.")],
    config: Annotated[Path | None, Option(help="A TOML file of settings. Flags override it.")] = None,
    option: Annotated[
        list[str] | None,
        Option("--option", "-o", metavar="KEY=VALUE", help="One of the method's options, such as alpha=0.5."),
    ] = None,
    model_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A keyword argument for the model's factory.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(help="A finished run on the same shapes, to take Shapley scores from.")
    ] = None,
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU even where there is a GPU.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log to RUN/tensorboard.")] = False,
    **flags: Any,
) -> None:
    """Train a model: every stage that the method needs, skipping those that are finished."""
    from desenat_integrations import training
    from desenat_integrations.runs.ranks import launch
    from desenat_integrations.training.recipes import merged_settings, read_toml

    flags["options"] = parse_pairs("--option", option)
    flags["model_options"] = parse_pairs("--model-option", model_option)
    settings = merged_settings(read_toml(config) if config else {}, flags)
    with launch(cpu=cpu) as ranks:
        training.train(settings, out, baseline=baseline, cpu=cpu, tensorboard=tensorboard, progress=True)
        if ranks.is_main_process:
            typer.echo(f"{printable(out)} is trained; `desenat evaluate` measures it.")
