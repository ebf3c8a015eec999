"""`desenat evaluate`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from desenat_integrations._support.outputs import check_outputs, check_writable
from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import Mistakes, flag, option_flags, parse_pairs
from desenat_integrations.cli._models import BatchSize, Device, RunFolder, launch_on, take_checkpoint
from desenat_integrations.options.commands import CheckpointOptions, SetOptions, VariantOptions
from desenat_integrations.options.reading import Reading


@option_flags(VariantOptions, SetOptions, CheckpointOptions, Reading, without=("task",))
def evaluate(
    run: RunFolder = None,
    json: Annotated[Path | None, Option(help="Also save the report here.")] = None,
    mistakes: Mistakes = None,
    defence_option: Annotated[list[str] | None, Option(help="KEY=VALUE, an argument of the defence.")] = None,
    order_independent: Annotated[bool, Option(help="Group points without regard to their order.")] = False,
    device: Device = None,
    batch_size: BatchSize = None,
    **flags: Any,
) -> None:
    """Score a run on a corruption benchmark, and keep the report in RUN/reports. Or score any checkpoint."""
    chosen, test = SetOptions(**SetOptions.take(flags)), VariantOptions.take(flags)
    if run is None and not ("model" in flags and "weights" in flags and (chosen.data or chosen.files)):
        raise ValueError("give a run's folder, or else --model, --weights and either --data or --files")
    checkpoint = take_checkpoint(run, flags)
    if chosen.files and (unused := flags.keys() - {"max_bytes", *["up"] * (run is not None)}):
        raise ValueError(f"{flag(min(unused))} is for a dataset: --files are read as they are")

    from desenat_integrations.report.forms import MISTAKES, print_reports, write_mistakes
    from desenat_integrations.runs import Run, open_run
    from desenat_integrations.tasks import CLASSIFICATION
    from desenat_integrations.workflows.evaluating import Variant, evaluate_source
    from desenat_integrations.workflows.reports import report_path

    source = checkpoint or open_run(str(run)).reading_as(flags)
    check_outputs([(json, "report"), (mistakes, MISTAKES)], [getattr(source, "weights", None), chosen.data])
    home = run and _home_of_report(run, json)
    test.setdefault("benchmark", (source.task if isinstance(source, Run) else CLASSIFICATION).benchmarks[0])
    variant = Variant(
        **test,
        defence_options=parse_pairs("--defence-option", defence_option),
        model_options={"order_independent": True} if order_independent else {},
    )
    if mistakes is not None:
        variant.kind.task.check_classifier("--mistakes")
    with launch_on(device) as (place, is_main):
        report = evaluate_source(
            source, variant, chosen, flags, place, batch_size=batch_size, progress=is_main
        )
        if is_main:
            print_reports(report)
            for path in filter(None, [json, home and report_path(home, report)]):
                report.save(path)
                echo(f"Saved {printable(path)}")
            if mistakes is not None:
                write_mistakes(mistakes, report)
                echo(f"Saved {printable(mistakes)}")


def _home_of_report(run: Path, json: Path | None) -> Path | None:
    """The run, unless it cannot be written to and `json` takes its place."""
    try:
        check_writable(run / "reports")
    except OSError as error:
        if json is None:
            raise ValueError(f"{error}. Save the report elsewhere, with --json") from error
        warnings.warn(f"{run} cannot be written to, so the report goes to {json} alone", stacklevel=1)
        return None
    return run
