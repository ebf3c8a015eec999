"""The rule for every output: it replaces only an earlier output of its own kind, and never an input."""

import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

# The title of a table of results gives the test's size, such as "2,468 shapes", or a study's split.
_TITLE = rb"[^\n]*(?:\d shapes| split\))[^\n]*"
# How to know each kind of output by its content. Any other kind is JSON that starts with its format.
_KINDS = {
    "page": rb"\A\s*<!doctype html>.{0,500}<title>Robustness report: ",
    "Markdown table": rb"\A\*\*%b\n(?:(?:\*\*|\| |- )[^\n]*+\n|\n)++\Z" % _TITLE,
    "LaTeX table": rb"\A\\begin\{table\}\n\\centering\n\\caption\{%b\n" % _TITLE
    + rb"(?:[^\n]*\\\\\n|\\(?:centering|caption|\w+rule|(?:begin|end)\{tab)[^\n]*+\n|\n)++\Z",
    "table of figures": rb"\Aname,test_time,benchmark,origin,",
    "table of a study": rb"\Atest,model,row,test_time,",
    "list of mistakes": rb"\Afile,class,answer,probability,broken_by,",
    # A paper that includes the figure has its mark too, but does not start as matplotlib's files do.
    "figure": rb"\A(?:\x89PNG|<\?xml|%PDF-1\.4\n%\xac\xdc).*?desenat figure",
    "explanation": rb"\A(?:\x89PNG|ply).{0,200}explained by desenat",
    "labelled PLY": rb"\Aply\nformat binary_little_endian 1\.0\ncomment labelled by desenat",
    "ONNX model": rb'\A\x08.*"desenat-onnx"',
}


def check_outputs(outputs: Iterable[tuple[Path | None, str]], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse any `(path, kind)` that would destroy something, or cannot be written. Call it before work."""
    kinds: dict[Path, str] = {}
    for path, kind in outputs:
        if path is not None and kinds.setdefault(path, kind) != kind:
            raise ValueError(f"{path} is named for two outputs: give each its own name")
    if existing := [path for path in kinds if path.exists()]:
        read = {_identity(path) for path in inputs if path is not None and os.access(path, os.F_OK)}
        for path in existing:
            _check_replaceable(path, kinds[path], read)
    for folder in dict.fromkeys(path.parent for path in kinds):
        check_writable(folder)


def check_writable(folder: Path) -> None:
    """Refuse a folder in which no file could be made. It need not exist yet."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}, so nothing can be saved in", str(folder)) from error


def _check_replaceable(path: Path, kind: str, inputs: set[tuple[int, int]]) -> None:
    if not path.is_file():
        raise ValueError(f"{path} is a {'folder' if path.is_dir() else 'device'}: give a file's name")
    if _identity(path) in inputs:
        raise ValueError(f"{path} is an input, and would be overwritten: choose another name")
    if path.stat().st_size and not _holds(path, kind):
        raise ValueError(
            f"{path} would be overwritten, and is not an earlier {kind} file: choose another name, "
            "or delete it"
        )
    if not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only: choose another name")


def _holds(path: Path, kind: str) -> bool:
    pattern = _KINDS.get(kind, rb'\A\{\s*"format": "desenat-%b"' % kind.encode())
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.match(pattern, content, re.DOTALL) is not None


def _identity(path: Path) -> tuple[int, int]:
    """The same under any spelling of the path, and through links."""
    status = path.stat()
    return status.st_dev, status.st_ino
