"""`desenat predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from desenat_integrations._support.files import write_json
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.text import printable
from desenat_integrations.cli._devices import BatchSize, Device, launch_on
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.options.reading import ScanOptions


@option_flags(ScanOptions, without=("num_points", "sampling"))
def predict(
    run: Annotated[Path, typer.Argument(help="A finished run's folder, or pretrained:NAME.")],
    files: Annotated[list[Path], typer.Argument(help="Files of one shape each, or folders of them.")],
    device: Device = None,
    batch_size: BatchSize = None,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="Print the K likeliest classes, with probabilities.")
    ] = None,
    json: Annotated[Path | None, Option(help="Also save the answers, and any errors, here.")] = None,
    explain: Annotated[
        Path | None, Option(metavar="DIR", help="Write a picture and a PLY of what led to each scan's class.")
    ] = None,
    category: Annotated[str | None, Option(help="For a part run: what the shapes are.")] = None,
    out: Annotated[
        Path | None, Option(help="For a part run: a folder for the labelled PLY files, or one file's name.")
    ] = None,
    suffixes: Annotated[
        str | None, Option(help="Read only these of a folder's files, such as .ply,.pcd.")
    ] = None,
    **reading: Any,
) -> None:
    """Print each file's class, or write its points' parts. By default files are read as in training."""
    from desenat_integrations.runs import open_run
    from desenat_integrations.runs.other_data import reading_as
    from desenat_integrations.workflows.predicting import Trained
    from desenat_integrations.workflows.scan_files import (
        classify_files,
        explanation_paths,
        find_scans,
        ply_paths,
        segment_files,
    )

    opened = reading_as(open_run(run), reading | {"suffixes": suffixes})
    if opened.category_parts is None and (category is not None or out is not None):
        raise ValueError(f"--category and --out are for part runs, and {opened} gives classes: try --json")
    if opened.category_parts is not None and (top is not None or explain is not None or out is None):
        raise ValueError(
            f"{opened} labels parts: give --out, a folder or a .ply file, and no --top or --explain"
        )
    if explain is not None and len(opened.classes) < 2:
        raise ValueError(f"{opened} has one class, so there is nothing to --explain")
    scans = find_scans(files, opened.settings.suffixes)
    targets = [] if out is None else ply_paths(files, scans, out)
    plys = {} if explain is None else dict(zip(scans, explanation_paths(files, scans, explain), strict=True))
    outputs = [(each, "explanation") for ply in plys.values() for each in (ply, ply.with_suffix(".png"))]
    check_outputs([*outputs, *((each, "labelled PLY") for each in targets), (json, "predictions")], scans)
    trained = Trained.of(opened)

    results = []
    with launch_on(device) as (chosen, is_main):
        if out is None:
            found = classify_files(
                trained, scans, top, batch_size=batch_size, device=chosen, distributed=True
            )
        else:
            found = segment_files(
                trained, scans * is_main, targets * is_main, trained.category(category), chosen
            )
        for result in found:
            results.append(result)
            if is_main and "error" not in result:
                typer.echo("\t".join(map(printable, [result["file"], *_cells(result, top)])))
                if plys and result["class"] is not None:
                    from desenat_integrations.workflows.explaining import write_explanation

                    write_explanation(trained, file := Path(result["file"]), plys[file], batch_size, chosen)
    if is_main:
        if json is not None:
            entries = [each | {"error": str(each["error"])} if "error" in each else each for each in results]
            write_json(json, "predictions", {"run": str(opened), "files": entries})
        _raise_errors(results)


def _cells(result: dict[str, Any], top: int | None) -> list[str]:
    if "out" in result:
        return [result["out"]]
    if result["class"] is None:
        return ["(no answer: the logits hold NaN)"]
    if top is None:
        return [result["class"]]
    return [cell for name, share in result["probabilities"].items() for cell in (name, f"{share:.4f}")]


def _raise_errors(results: list[dict[str, Any]]) -> None:
    errors = [result["error"] for result in results if "error" in result]
    if len(errors) == 1:
        raise errors[0]
    if errors:
        raise ValueError("\n  ".join([f"{len(errors)} of {len(results)} files failed:", *map(str, errors)]))
