"""`desenat attribute`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.outputs import check_writable
from desenat_integrations._support.text import printable
from desenat_integrations.cli._devices import BatchSize, Device, launch_on
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.cli._models import split_flags
from desenat_integrations.options.checkpoint import CheckpointOptions
from desenat_integrations.options.reading import Reading


@option_flags(CheckpointOptions, Reading, without=("subset",))
def attribute(
    run: Annotated[
        Path | None, typer.Argument(help="A finished run's folder. Or give --model and --weights.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The dataset to score. [default: the run's]")] = None,
    split: Annotated[
        str | None, typer.Option(help="train, test, fit or val. [default: the one trained on]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The score file. [default: in RUN/scores]")] = None,
    regions: Annotated[int | None, typer.Option(min=1, help="Players in a cloud. [default: 32]")] = None,
    permutations: Annotated[
        int | None, typer.Option(min=1, help="Orders of the regions to sample. [default: 2]")
    ] = None,
    payoff: Annotated[str | None, typer.Option(help="probability or logit. [default: probability]")] = None,
    removal: Annotated[
        str | None, typer.Option(help="drop, or repeat for a model that needs every point. [default: drop]")
    ] = None,
    shortcut: Annotated[
        str | None,
        typer.Option(
            help="Run only the head on coalitions: auto (where exact), always or never. [default: auto]"
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Of the permutations. [default: the run's]")] = None,
    device: Device = None,
    batch_size: BatchSize = None,
    **flags: Any,
) -> None:
    """Store each point's Shapley value under a model. After a kill, the same command continues."""
    from desenat_integrations import scores
    from desenat_integrations.analysis.measures import concentration
    from desenat_integrations.runs import Settings, load_model, open_run
    from desenat_integrations.runs.other_data import by_models_classes, reading_as, shapes_for
    from desenat_integrations.runs.shapes import load_shapes

    checkpoint, reading = split_flags(run, flags)
    if checkpoint is None:
        assert run is not None
        opened = reading_as(open_run(run), reading)
        settings = opened.settings
    elif data is None or out is None:
        raise ValueError("a checkpoint needs the --data to score, and an --out for the scores")
    else:
        settings = Settings(data=data, task=checkpoint.task, **reading)
    given = {
        "regions": regions,
        "permutations": permutations,
        "payoff": payoff,
        "removal": removal,
        "shortcut": shortcut,
    }
    options: dict = {name: value for name, value in given.items() if value is not None}
    options["seed"] = settings.seed if seed is None else seed
    path = out or scores.scores_path(opened.path, split or settings.split, **options)
    # A file that exists is read back or refused, and never replaced.
    if not path.exists():
        check_writable(path.parent)
    if checkpoint is None:
        model, shapes = load_model(opened), shapes_for(opened, split, data)
    else:
        trained = checkpoint.trained(reading, data)
        model, shapes = trained.model, by_models_classes(load_shapes(settings, split), trained.classes)
        vars(model)["category_parts"] = trained.category_parts

    with launch_on(device) as (chosen, is_main):
        model.to(chosen)
        values = scores.attribute(
            model, shapes, path, batch_size=batch_size, progress=True, distributed=True, **options
        )
        if is_main:
            typer.echo(
                f"{printable(path)} holds scores for {len(values):,} clouds of {values.shape[1]:,} points."
            )
            share = concentration(values).nanmean()
            typer.echo(f"A cloud's top tenth of points holds {share:.0%} of its positive score; 10% is even.")
