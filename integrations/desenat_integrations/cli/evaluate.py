"""`desenat evaluate`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from desenat_integrations._support.outputs import check_outputs, check_writable
from desenat_integrations._support.text import printable
from desenat_integrations.cli._devices import BatchSize, Device, launch_on
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.cli._models import flag, split_flags
from desenat_integrations.cli._pairs import parse_pairs
from desenat_integrations.cli._reports import Mistakes
from desenat_integrations.options.checkpoint import CheckpointOptions
from desenat_integrations.options.reading import Reading

if TYPE_CHECKING:
    from desenat_integrations.runs import Run

# Mistakes in the page's gallery. Explaining one takes as many passes as scoring seven shapes.
_EXPLAINED, _EXPLAINED_OF_SUBSET = 12, 3


@option_flags(CheckpointOptions, Reading, without=("task",))
def evaluate(
    run: Annotated[
        Path | None, typer.Argument(help="A run's folder, or pretrained:NAME. Or give --model and --weights.")
    ] = None,
    benchmark: Annotated[
        str | None,
        Option(
            help="pointcloud_c, modelnet40_c, shapenet_c, or package.module:Name. "
            "[default: pointcloud_c, or shapenet_c for a part run]"
        ),
    ] = None,
    data: Annotated[
        Path | None, Option(help="Generate the sets from this dataset's test split. [default: the run's]")
    ] = None,
    files: Annotated[
        Path | None, Option(help="Read the sets here: the official files, or `desenat corrupt`'s.")
    ] = None,
    json: Annotated[Path | None, Option(help="Also save the report here.")] = None,
    mistakes: Mistakes = None,
    subset: Annotated[
        int | None,
        Option(min=1, help="Score only this many shapes, taken evenly by class, for a quick look."),
    ] = None,
    corruptions: Annotated[
        str | None, Option(help="Score only these, such as jitter,rotate, or none. [default: all]")
    ] = None,
    protocol: Annotated[
        str | None,
        Option(
            help="deployed: corrupt each scan, then prepare it as predict does. official: corrupt the "
            "prepared cloud, and score every point. paper: normalise again, and keep 1,024 points. "
            "paconv: for parts, as official, with mIoU over all parts as the main form. "
            "[default: official for a published dataset or --files, else deployed]"
        ),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Of the generated sets. [default: 0]")] = None,
    viewpoint: Annotated[
        bool, Option("--viewpoint", help="Also generate and score a one-sided scan, outside every mean.")
    ] = False,
    saliency: Annotated[
        bool, Option("--saliency", help="Also drop the 100 and 200 points that the model needs most.")
    ] = False,
    partial: Annotated[
        bool, Option("--partial", help="With --files, score what is there if files are missing.")
    ] = False,
    defence: Annotated[str | None, Option(help="Wrap the model in this test-time defence.")] = None,
    defence_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="One of the defence's arguments.")
    ] = None,
    order_independent: Annotated[
        bool, Option("--order-independent", help="Group points without regard to their order.")
    ] = False,
    device: Device = None,
    batch_size: BatchSize = None,
    keep_seen: Annotated[
        bool, Option("--keep-seen", help="Also score the shapes that the run was trained on.")
    ] = False,
    **flags: Any,
) -> None:
    """Score a run on a corruption benchmark, and keep the report in RUN/reports. Or score any checkpoint."""
    if run is None and not ("model" in flags and "weights" in flags and (data or files)):
        raise ValueError("give a run's folder, or else --model, --weights and either --data or --files")
    checkpoint, reading = split_flags(run, flags)
    if data is not None and files is not None:
        raise ValueError("give either --data, to generate the sets, or --files, to read them")
    if files is not None and (seed is not None or viewpoint):
        raise ValueError("--seed and --viewpoint go with --data: the sets in --files are already made")
    if files is not None and (unused := reading.keys() - {"max_bytes", *["up"] * (run is not None)}):
        raise ValueError(f"{flag(min(unused))} is for a dataset: --files are read as they are")
    if files is None and partial:
        raise ValueError("--partial goes with --files")

    import torch

    from desenat_integrations import evaluation
    from desenat_integrations.benchmarks import find_benchmark
    from desenat_integrations.report import print_reports, write_mistakes
    from desenat_integrations.report.forms import MISTAKES
    from desenat_integrations.runs import Settings, open_run
    from desenat_integrations.runs.other_data import reading_as
    from desenat_integrations.tasks import CLASSIFICATION
    from desenat_integrations.workflows.evaluating import Variant
    from desenat_integrations.workflows.reports import about_run, report_path
    from desenat_integrations.workflows.sets import (
        check_prepared_alike,
        count_shapes,
        generate_sets,
        generated_sets,
        keep_corruptions,
        keep_shapes,
        suit_to,
    )

    opened = None if run is None else reading_as(open_run(run), reading)
    check_outputs(
        [(json, "report"), (mistakes, MISTAKES)], [checkpoint.weights if checkpoint else None, data]
    )
    home = run and _home_of_report(run, json)
    variant = Variant(
        benchmark=benchmark or (opened.task if opened else CLASSIFICATION).benchmarks[0],
        protocol=protocol,
        saliency=saliency,
        defence=defence,
        defence_options=parse_pairs("--defence-option", defence_option),
        model_options={"order_independent": True} if order_independent else {},
    )
    kind, source = find_benchmark(variant.benchmark), files or data
    generating: dict[str, Any] = {
        "protocol": protocol,
        "seed": seed or 0,
        "viewpoint": viewpoint,
        "subset": subset,
    }
    if mistakes is not None:
        kind.task.check_classifier("--mistakes")
    limits = {name: reading[name] for name in reading.keys() & {"max_bytes"}}
    with launch_on(device) as (chosen, is_main):
        if opened is not None:
            network, source = variant.load(opened), source or _training_data(opened)
            if files is None:
                settings = replace(opened.settings, data=str(source))
                sets = generated_sets(opened, kind, source, **generating)
            else:
                check_prepared_alike(opened, files, up_is_stated="up" in reading)
                sets = suit_to(opened, kind(files, partial=partial, **limits), files)
            name, about = opened.path.resolve().name, about_run(opened, source)
        else:
            assert source is not None
            assert checkpoint is not None
            checkpoint = replace(checkpoint, model_options=checkpoint.model_options | variant.model_options)
            if files is None:
                reading = {"num_points": kind.usual_points} | reading
                settings = Settings(data=source, task=kind.task.name, **reading)
                sets = generate_sets(settings, kind, **generating)
            else:
                sets = kind(files, partial=partial, **limits)
            network = variant.defend(checkpoint.for_sets(sets, chosen, None if files else settings))
            # Many models draw in eval mode too, as where farthest-point sampling starts.
            torch.manual_seed(0)
            name, about = checkpoint.weights.name, checkpoint.about(source)
        whole = count_shapes(settings) if subset and files is None else len(sets.labels)
        keep_shapes(sets, subset)
        if corruptions is not None:
            keep_corruptions(sets, corruptions)
        report = evaluation.evaluate(
            network,
            sets,
            batch_size=batch_size,
            device=chosen,
            progress=is_main,
            distributed=True,
            name=name,
            about=about,
            explain=_EXPLAINED_OF_SUBSET if subset else _EXPLAINED,
            keep_seen=keep_seen,
            **variant.options,
        )
        if subset and subset < whole:
            report = replace(report, conditions=replace(report.conditions, subset_of=whole))
        if is_main:
            print_reports(report)
            for path in filter(None, [json, home and report_path(home, report)]):
                report.save(path)
                typer.echo(f"Saved {printable(path)}")
            if mistakes is not None:
                write_mistakes(mistakes, report)
                typer.echo(f"Saved {printable(mistakes)}")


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


def _training_data(run: "Run") -> Path:
    if not (source := run.data_path()).exists():
        raise FileNotFoundError(f"{run} was trained on {source}, which is gone: say where it is with --data")
    return source
