"""`desenat predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from desenat_integrations._support.files import write_json
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.cli._models import OF_DATASETS, BatchSize, Data, Device, launch_on, open_trained
from desenat_integrations.options.commands import CheckpointOptions
from desenat_integrations.options.reading import Reading

# Plain torch classifies so many in less time than numba takes to load.
_FEW_SCANS = 8


@option_flags(CheckpointOptions, Reading, without=OF_DATASETS)
def predict(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[RUN] FILES...",
            help="A run's folder or pretrained:NAME, unless --model and --weights are given. "
            "Then files of one shape each, or folders of them.",
        ),
    ],
    classes: Annotated[str | None, Option(help="Choose among these alone, such as chair,table.")] = None,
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
    data: Data = None,
    **flags: Any,
) -> None:
    """Print each file's class, or write its points' parts. By default files are read as in training."""
    from desenat_integrations.workflows.scan_files import (
        classify_files,
        explanation_paths,
        find_scans,
        ply_paths,
        segment_files,
    )
    from desenat_kernels.backend import brief_work

    run = None if "model" in flags else files.pop(0)
    suffixes = Reading(suffixes=flags.pop("suffixes", None)).suffixes
    if not files:
        raise ValueError("give a run, or --model and --weights, and then the files to predict for")
    trained, name = open_trained(run, flags, data), str(run or flags["weights"])
    asked = {"top": top, "classes": classes, "explain": explain, "category": category, "out": out}
    trained.task.check_predict_flags(name, [flag for flag, value in asked.items() if value is not None])
    if classes is not None:
        trained = trained.among([each.strip() for each in classes.split(",")])
    if explain is not None and len(trained.classes) < 2:
        raise ValueError(f"{name} has one class, so there is nothing to --explain")
    scans = find_scans(files, suffixes)
    targets = [] if out is None else ply_paths(files, scans, out)
    plys = {} if explain is None else dict(zip(scans, explanation_paths(files, scans, explain), strict=True))
    outputs = [(each, "explanation") for ply in plys.values() for each in (ply, ply.with_suffix(".png"))]
    check_outputs([*outputs, *((each, "labelled PLY") for each in targets), (json, "predictions")], scans)

    # Only what is to be saved or told is kept, so that memory does not grow with the folder.
    results, ranked = [], top or (None if json else 1)
    is_brief = len(scans) <= _FEW_SCANS and explain is None
    with launch_on(device) as (chosen, is_main), brief_work(is_brief):
        trained = trained.upright_for(scans)
        if out is None:
            found = classify_files(
                trained, scans, ranked, batch_size=batch_size, device=chosen, distributed=True
            )
        else:
            number = trained.task.category(category, trained.classes)
            found = segment_files(trained, scans * is_main, targets * is_main, number, chosen)
        for result in found:
            results += [result] * (json is not None or "error" in result)
            if is_main and "error" not in result:
                typer.echo("\t".join(map(printable, [result["file"], *_cells(result, top)])))
                if plys and result["class"] is not None:
                    from desenat_integrations.workflows.explaining import write_explanation

                    write_explanation(trained, file := Path(result["file"]), plys[file], batch_size, chosen)
    if is_main:
        if json is not None:
            entries = [each | {"error": str(each["error"])} if "error" in each else each for each in results]
            write_json(json, "predictions", {"run": name, "files": entries})
        _raise_errors(results, len(scans))


def _cells(result: dict[str, Any], top: int | None) -> list[str]:
    if "out" in result:
        return [result["out"]]
    if result["class"] is None:
        return ["(no answer: the logits hold NaN)"]
    if top is None:
        return [result["class"]]
    return [cell for name, share in result["probabilities"].items() for cell in (name, f"{share:.4f}")]


def _raise_errors(results: list[dict[str, Any]], files: int) -> None:
    errors = [result["error"] for result in results if "error" in result]
    if len(errors) == 1:
        raise errors[0]
    if errors:
        raise ValueError("\n  ".join([f"{len(errors)} of {files} files failed:", *map(str, errors)]))
