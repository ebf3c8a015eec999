"""`desenat corrupt`."""

from pathlib import Path
from typing import Annotated

import typer


def corrupt(
    data: Annotated[Path, typer.Option(help="The dataset to corrupt: a folder or a .npz file.")],
    benchmark: Annotated[str, typer.Option(help="pointcloud_c or modelnet40_c.")],
    out: Annotated[Path, typer.Option(help="A new folder, or one that this command left unfinished.")],
    split: Annotated[str, typer.Option(help="test, train, fit or val.")] = "test",
    seed: Annotated[int, typer.Option(min=0, help="Fixes every draw.")] = 0,
    num_points: Annotated[
        int | None,
        typer.Option(
            min=1, help="Points to read of each shape; the corruptions start from up to 1,024 of them."
        ),
    ] = None,
    normalize: Annotated[
        bool | None, typer.Option(help="Centre and scale to the unit ball. [default: all but ModelNet HDF5]")
    ] = None,
    z_up: Annotated[bool, typer.Option("--z-up", help="The files are z up: turn them to y up.")] = False,
    xyz_only: Annotated[bool, typer.Option("--xyz-only", help="Drop the channels after xyz.")] = False,
) -> None:
    """Write a dataset's corrupted sets in a benchmark's official layout."""
    from desenat_integrations._support.names import check_name
    from desenat_integrations.corruptions import CORRUPTIONS, write_benchmark
    from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
    from desenat_integrations.data import load_dataset

    check_name("benchmark", benchmark, CORRUPTIONS)
    dataset = load_dataset(
        data, split, num_points=num_points, normalize=normalize, z_up=z_up, xyz_only=xyz_only, progress=True
    )
    start = min(OFFICIAL_POINTS, dataset.points.shape[1])
    left_out = write_benchmark(dataset, benchmark, out, seed=seed, num_points=start, progress=True)
    typer.echo(
        f"{out} holds {len(CORRUPTIONS[benchmark]) - len(left_out)} corruptions of {len(dataset):,} shapes "
        f"at 5 severities, generated with seed {seed}. These are not the official files of {benchmark}."
    )
    if left_out:
        typer.echo(f"Left out, because the data has no meshes: {', '.join(left_out)}.")
