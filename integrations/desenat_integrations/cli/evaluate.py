"""`desenat evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.text import printable
from desenat_integrations.cli._devices import BatchSize, Device, launch_on
from desenat_integrations.cli._pairs import parse_pairs
from desenat_integrations.cli._reading import reading_flags


@reading_flags()
def evaluate(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")],
    benchmark: Annotated[
        str, typer.Option(help="pointcloud_c, modelnet40_c, shapenet_c for parts, or package.module:Name.")
    ] = "pointcloud_c",
    data: Annotated[
        Path | None,
        typer.Option(help="Generate the sets from this dataset's test split. [default: the run's]"),
    ] = None,
    files: Annotated[
        Path | None, typer.Option(help="Read the sets here: the official files, or `desenat corrupt`'s.")
    ] = None,
    json: Annotated[Path | None, typer.Option(help="Also save the report here.")] = None,
    protocol: Annotated[
        str, typer.Option(help="official: every point, as stored. paper: normalised, first 1,024 points.")
    ] = "official",
    seed: Annotated[int | None, typer.Option(min=0, help="Of the generated sets. [default: 0]")] = None,
    viewpoint: Annotated[
        bool,
        typer.Option("--viewpoint", help="Also generate and score a one-sided scan, outside every mean."),
    ] = False,
    saliency: Annotated[
        bool, typer.Option("--saliency", help="Also drop the 100 and 200 points that the model needs most.")
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="With --files, score what is there if files are missing.")
    ] = False,
    defence: Annotated[str | None, typer.Option(help="Wrap the model in this test-time defence.")] = None,
    defence_option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="One of the defence's arguments.")
    ] = None,
    order_independent: Annotated[
        bool, typer.Option("--order-independent", help="Group points without regard to their order.")
    ] = False,
    device: Device = None,
    batch_size: BatchSize = None,
    **reading: Any,
) -> None:
    """Score a run on a corruption benchmark, and keep the report in RUN/reports."""
    if data is not None and files is not None:
        raise ValueError("give either --data, to generate the sets, or --files, to read them")
    if files is not None and (seed is not None or viewpoint):
        raise ValueError("--seed and --viewpoint go with --data: the sets in --files are already made")
    if files is not None and (idle := reading.keys() - {"max_bytes"}):
        raise ValueError(f"--{min(idle).replace('_', '-')} is for a dataset: --files are read as they are")
    if files is None and partial:
        raise ValueError("--partial goes with --files")

    from desenat_integrations import evaluation
    from desenat_integrations.benchmarks import find_benchmark
    from desenat_integrations.report import print_reports
    from desenat_integrations.runs import open_run
    from desenat_integrations.runs.other_data import reading_as
    from desenat_integrations.workflows.evaluating import Variant
    from desenat_integrations.workflows.reports import about_run, report_path
    from desenat_integrations.workflows.sets import generated_sets, suit_to

    variant = Variant(
        benchmark=benchmark,
        protocol=protocol,
        saliency=saliency,
        defence=defence,
        defence_options=parse_pairs("--defence-option", defence_option),
        model_options={"order_independent": True} if order_independent else {},
    )
    opened = reading_as(open_run(run), reading)
    model = variant.load(opened)
    kind, source = find_benchmark(benchmark), files or data or opened.data_path()
    if data is None and files is None and not source.exists():
        raise FileNotFoundError(f"{run} was trained on {source}, which is gone: say where it is with --data")

    with launch_on(device) as (chosen, is_main):
        if files is None:
            sets = generated_sets(opened, kind, source, seed=seed or 0, viewpoint=viewpoint)
        else:
            sets = suit_to(opened, kind(files, partial=partial, **reading), files)
        report = evaluation.evaluate(
            model,
            sets,
            batch_size=batch_size,
            device=chosen,
            progress=is_main,
            distributed=True,
            name=run.resolve().name,
            about=about_run(opened, source),
            **variant.options,
        )
        if is_main:
            print_reports(report)
            for path in filter(None, [report_path(run, report), json]):
                report.save(path)
                typer.echo(f"Saved {printable(path)}")
