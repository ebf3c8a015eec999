"""Predicting for files and folders, where one bad file does not stop the others."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from desenat_integrations._support.names import check_name
from desenat_integrations.data.clouds import Shape
from desenat_integrations.data.formats.ply import write_labelled_ply
from desenat_integrations.data.preparation import Preparation, Prepared
from desenat_integrations.data.shapes import SUFFIXES
from desenat_integrations.data.stored import reading, visible
from desenat_integrations.inference import Device
from desenat_integrations.workflows.predicting import Trained, warn_of

# One file's entry in the JSON. Where it failed, `"error"` is the exception.
Result = dict[str, Any]
_PARTS, _EXPLAINED = ".parts.ply", ".explained.ply"
_WRITTEN = (_PARTS, _EXPLAINED, ".explained.png")
# Clouds held in memory at a time, and points of raw scans that are prepared together, with their padding.
_CHUNK, _POINTS = 1024, 2**16


def find_scans(paths: Sequence[Path], suffixes: Sequence[str] | None = None) -> list[Path]:
    """Each file as given, and each folder's shapes at any depth. A folder that has none stays, to fail."""
    for suffix in suffixes or ():
        check_name("suffix", suffix, SUFFIXES)
    files: list[Path] = []
    for path in paths:
        held = [file for file in _walk(path) if not file.name.endswith(_WRITTEN)] if path.is_dir() else []
        is_shape = {file: _is_shape(file, suffixes or SUFFIXES) for file in held}
        shapes, unread = ([file for file in held if is_shape[file] is kind] for kind in (True, False))
        if shapes and unread and not suffixes:
            more = f" and {len(unread) - 1} more" if unread[1:] else ""
            warnings.warn(f"passed over {unread[0]}{more}: only files of shapes are read", stacklevel=1)
        files += shapes or [path]
    return files


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, unless they lead back. A folder that cannot be listed is yielded itself."""
    if (home := folder.resolve()) in above:
        return
    try:
        entries = [(path, path.is_dir()) for path in visible(folder)]
    except PermissionError:
        entries = [(folder, False)]
    for path, is_folder in entries:
        yield from _walk(path, (*above, home)) if is_folder else [path]


def _is_shape(file: Path, suffixes: Sequence[str]) -> bool:
    return file.suffix.lower() in suffixes and file.stem.lower() != "readme"


def classify_files(
    trained: Trained, files: Sequence[Path], top: int | None, **options: Any
) -> Iterator[Result]:
    """`options` are those of `predictor`."""
    tally = trained.tally()
    for first in range(0, len(files), _CHUNK):
        chunk, results, clouds, names = files[first : first + _CHUNK], [], [], []
        for file, scan in zip(chunk, _load_each(trained.preparation, chunk), strict=True):
            if isinstance(scan, Exception):
                results.append(_failed(file, scan))
                continue
            tally.add(file, scan)
            results.append(_read(file, scan))
            clouds.append(scan.cloud)
            names.append(None if scan.shape.up else file)
        answers = iter(trained.classify_upright(torch.stack(clouds), names, top, **options) if clouds else ())
        for file, result in zip(chunk, results, strict=True):
            if "error" in result:
                yield result
            elif isinstance(answer := next(answers), ValueError):
                yield _failed(file, answer)
            else:
                yield result | {"class": answer.name, "probabilities": answer.probabilities}
    warn_of(tally)


def _load_each(preparation: Preparation, files: Sequence[Path]) -> Iterator[Prepared | Exception]:
    shapes: list[tuple[Path, Shape]] = []
    longest = 0
    for file in files:
        try:
            shape = preparation.read(file)
        except (ValueError, OSError) as error:
            yield from (*_prepare_each(preparation, shapes), error)
            shapes, longest = [], 0
            continue
        if (len(shapes) + 1) * max(longest, len(shape.points)) > _POINTS:
            yield from _prepare_each(preparation, shapes)
            shapes, longest = [], 0
        shapes.append((file, shape))
        longest = max(longest, len(shape.points))
    yield from _prepare_each(preparation, shapes)


def _prepare_each(preparation: Preparation, shapes: list[tuple[Path, Shape]]) -> list[Prepared | Exception]:
    """All at once. If that fails, each half is tried, down to the files that are at fault."""
    try:
        with reading(shapes[0][0]) if shapes else nullcontext():
            return [*preparation.prepare_each([shape for _, shape in shapes])]
    except (ValueError, OSError) as error:
        if not (half := len(shapes) // 2):
            return [error]
    return _prepare_each(preparation, shapes[:half]) + _prepare_each(preparation, shapes[half:])


def ply_paths(given: Sequence[Path], files: Sequence[Path], out: Path) -> list[Path]:
    """Where each file's parts go: `out` itself for one file, or else into it."""
    if out.suffix.lower() == ".ply" and not out.is_dir():
        if len(files) > 1:
            raise ValueError(f"{out} can hold one shape, and there are {len(files)}: give a folder as --out")
        return [out]
    if out.is_file():
        raise ValueError(f"{out} is a file: give a folder as --out, or a name that ends in .ply")
    return _inside(out, given, files, _PARTS)


def explanation_paths(given: Sequence[Path], files: Sequence[Path], folder: Path) -> list[Path]:
    """Each file's PLY. Its picture has the suffix .png in place of .ply."""
    return _inside(folder, given, files, _EXPLAINED)


def _inside(out: Path, given: Sequence[Path], files: Sequence[Path], ending: str) -> list[Path]:
    """Files keep their whole names and folders, so no two clash."""
    root = os.path.commonpath(
        [_absolute(path) if path.is_dir() else _absolute(path).parent for path in given]
    )
    return [out / f"{_absolute(file).relative_to(root)}{ending}" for file in files]


def _absolute(path: Path) -> Path:
    """Without `..`, and with a link's own name."""
    return Path(os.path.normpath(path.absolute()))


def segment_files(
    trained: Trained, files: Sequence[Path], targets: Sequence[Path], category: int | None, device: Device
) -> Iterator[Result]:
    tally = trained.tally()
    for file, target in zip(files, targets, strict=True):
        try:
            scan = trained.preparation.load(file)
            shape = trained.segment(scan, category, device, file)
            if (shape.parts < 0).all():
                raise ValueError(f"no answer for {file}: the logits hold NaN")
        except (ValueError, OSError) as error:
            yield _failed(file, error)
            continue
        write_labelled_ply(target, *shape)
        tally.add(file, scan)
        yield _read(file, scan) | {
            "category": None if category is None else trained.classes[category],
            "out": str(target),
            "parts": dict(sorted(Counter(shape.parts.tolist()).items())),
        }
    warn_of(tally)


def _read(file: Path, scan: Prepared) -> Result:
    return {"file": str(file), "points": len(scan.shape.points), "dropped": scan.invalid + scan.strays}


def _failed(file: Path, error: Exception) -> Result:
    # A path that may not be looked at keeps its own error.
    with suppress(OSError):
        if file.is_dir():
            error = FileNotFoundError(f"{file} is a folder with no file of a shape to read")
        elif not (file.suffix or file.exists()):
            error = FileNotFoundError(f"there is no folder {file}")
    # A traceback would keep the file's points in memory.
    error.__cause__ = error.__context__ = None
    return {"file": str(file), "error": error.with_traceback(None)}
