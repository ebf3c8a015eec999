"""`desenat attribute`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from desenat_integrations._support.outputs import check_writable
from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.cli._models import BatchSize, Device, RunFolder, launch_on, take_checkpoint
from desenat_integrations.options.commands import CheckpointOptions, ScoringOptions
from desenat_integrations.options.reading import Reading


@option_flags(ScoringOptions, CheckpointOptions, Reading, without=("subset",))
def attribute(
    run: RunFolder = None,
    data: Annotated[Path | None, Option(help="The dataset to score. [default: the run's]")] = None,
    split: Annotated[str | None, Option(help="train, test, fit or val. [default: as trained on]")] = None,
    out: Annotated[Path | None, Option(help="The score file. [default: in RUN/scores]")] = None,
    device: Device = None,
    batch_size: BatchSize = None,
    **flags: Any,
) -> None:
    """Store each point's Shapley value under a model. After a kill, the same command continues."""
    from desenat_integrations import scores
    from desenat_integrations.analysis.measures import concentration
    from desenat_integrations.runs import Settings, load_model, open_run
    from desenat_integrations.runs.shapes import load_shapes, renumbered

    ScoringOptions(**(options := ScoringOptions.take(flags)))
    if (checkpoint := take_checkpoint(run, flags)) is None:
        opened = open_run(str(run)).reading_as(flags)
        options.setdefault("seed", opened.settings.seed)
        out = out or scores.scores_path(opened.path, split or opened.settings.split, **options)
    elif data is None or out is None:
        raise ValueError("a checkpoint needs the --data to score, and an --out for the scores")
    # A file that exists is read back or refused, and never replaced.
    if not out.exists():
        check_writable(out.parent)
    if checkpoint is None:
        model, shapes = load_model(opened), opened.shapes_for(split, data)
    else:
        trained, settings = (
            checkpoint.trained(flags, data),
            Settings(data=data, task=checkpoint.task, **flags),
        )
        model, shapes = trained.model, renumbered(load_shapes(settings, split), trained.classes)

    with launch_on(device) as (chosen, is_main):
        options |= {"batch_size": batch_size, "progress": True, "distributed": True}
        values = scores.attribute(model.to(chosen), shapes, out, **options)
        if is_main:
            echo(f"{printable(out)} holds scores for {len(values):,} clouds of {values.shape[1]:,} points.")
            share = concentration(values).nanmean()
            echo(f"A cloud's top tenth of points holds {share:.0%} of its positive score; 10% is even.")
