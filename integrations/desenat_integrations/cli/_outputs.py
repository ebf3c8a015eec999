"""Refusing an output that would destroy an input, before any work is done."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from desenat_integrations.runs import Run


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None], run: "Run | None") -> None:
    """The run's record, weights and metrics count as inputs."""
    from desenat_integrations.runs.folder import RECORD

    own = [] if run is None else [run.weights_path, run.weights_path.with_name(RECORD), run.metrics_path]
    read = {_identity(path) for path in [*inputs, *own] if path is not None} - {None}
    for path in filter(None, outputs):
        if path.is_dir():
            raise ValueError(f"{path} is a folder: give the name of a file to write")
        if _identity(path) in read:
            raise ValueError(f"{path} is an input, and would be overwritten: choose another name")
        # The shell turns `--json scans/*` into an output that is the first scan.
        if _may_hold_shapes(path):
            raise ValueError(f"{path} may be a scan, and would be overwritten: choose another name")


def _may_hold_shapes(path: Path) -> bool:
    from desenat_integrations.data.formats.labelled_ply import is_labelled_ply
    from desenat_integrations.data.shapes import SUFFIXES

    if path.suffix.lower() not in (*SUFFIXES, ".h5", ".hdf5", ".npz") or not path.is_file():
        return False
    with path.open("rb") as file:
        is_json = file.read(1) == b"{"
    return not (is_json or is_labelled_ply(path))


def _identity(path: Path) -> tuple[int, int] | None:
    """The same under any spelling of the path, and through links."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
