"""`desenat corrupt`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.options.reading import AUTO, Reading


@option_flags(Reading)
def corrupt(
    data: Annotated[Path, typer.Option(help="The dataset to corrupt: a folder or a .npz file.")],
    benchmark: Annotated[
        str, typer.Option(help="pointcloud_c, modelnet40_c, shapenet_c, or package.module:Name.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder, or one that this command left unfinished.")],
    split: Annotated[str, typer.Option(help="test, train, fit or val.")] = "test",
    seed: Annotated[int, typer.Option(min=0, help="Fixes every draw.")] = 0,
    num_points: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Points to read of each shape. Corruptions start from up to 1,024, or 2,048 for parts.",
        ),
    ] = None,
    **reading: Any,
) -> None:
    """Write a dataset's corrupted sets in a benchmark's official layout."""
    from desenat_integrations.benchmarks import find_benchmark, write_benchmark
    from desenat_integrations.runs import Settings
    from desenat_integrations.runs.shapes import read_split, training_parts

    kind = find_benchmark(benchmark)
    settings = Settings(data=data, task=kind.task.name, **{"up": AUTO} | Reading.spelled_out(reading))
    dataset = read_split(settings, split, num_points, settings.subset, progress=True)
    task = kind.task.given(dataset.category_parts).with_parts(training_parts(settings))
    dataset.category_parts = task.category_parts
    start = min(kind.usual_points, dataset.points.shape[1])
    left_out = write_benchmark(dataset, kind, out, seed=seed, num_points=start, progress=True)
    typer.echo(
        f"{printable(out)} holds {len(kind.corruptions) - len(left_out)} corruptions of {len(dataset):,} "
        f"shapes at 5 severities, generated with seed {seed}. These are not the official files."
    )
    if left_out:
        typer.echo(f"Left out, because the data has no meshes: {', '.join(left_out)}.")
