"""Datasets with one file a shape: class folders, ModelNet's OFF tree and `modelnet40_normal_resampled`."""

import unicodedata
import warnings
from pathlib import Path

import numpy as np

from desenat_integrations.data.shapes import SUFFIXES
from desenat_integrations.data.source import Source
from desenat_integrations.data.stored import read_lines, visible

# What meshes and file managers leave beside the shapes.
_COMPANIONS = (".mtl", ".png", ".jpg", ".jpeg", ".db", ".ini")


def find_resampled(folder: Path, split: str, max_bytes: int) -> Source | None:
    """List `<class>/<class>_NNNN.txt` as `modelnet40_<split>.txt` does; `None` for another dataset."""
    names = next(
        (path for size in (40, 10) if (path := folder / f"modelnet{size}_shape_names.txt").is_file()), None
    )
    if names is None:
        return None
    classes = read_lines(names)
    listing = names.with_name(names.name.replace("shape_names", split))
    files, labels = [], []
    for shape in read_lines(listing):
        name = shape.rpartition("_")[0]
        if name not in classes:
            raise ValueError(f"{listing} lists {shape!r}, whose class is not in {names.name}")
        files.append(folder / name / f"{shape}.txt")
        labels.append(classes.index(name))
    return Source(files, np.array(labels, np.int64), classes, even_order=True)


def find_class_folders(folder: Path, split: str, max_bytes: int) -> Source | None:
    """List `<class>/<split>/<file>`, or return `None` if `folder` is no such dataset."""
    candidates = (
        sorted((path for path in visible(folder) if path.is_dir()), key=_name) if folder.is_dir() else []
    )
    splits = {
        candidate: [
            path for path in visible(candidate) if path.name.lower() in ("train", "test") and path.is_dir()
        ]
        for candidate in candidates
    }
    # A class counts whichever split it has, so that both splits number the classes alike.
    classes = [candidate for candidate in candidates if splits[candidate]]
    if not classes:
        return None
    files, labels = [], []
    # Shapes beside the splits, or in a folder such as a misspelt split.
    beside = [path for home in candidates for path in visible(home) if path not in splits[home]]
    unread = [path for path in sorted(beside) if _is_shape(path) or _holds_shapes(path)]
    for label, home in enumerate(classes):
        entries = [path for inner in splits[home] if inner.name.lower() == split for path in visible(inner)]
        for path in sorted(entries, key=_name):
            if _is_shape(path):
                files.append(path)
                labels.append(label)
            elif path.suffix.lower() not in _COMPANIONS:
                unread.append(path)
    expected = f"<class>/{split}/<file> ending in {', '.join(SUFFIXES)}"
    if not files:
        raise FileNotFoundError(f"{folder} has no {split} split: expected {expected}")
    if unread:
        more = f" and {len(unread) - 1} more" if unread[1:] else ""
        warnings.warn(f"passed over {unread[0]}{more}: only {expected} is read", stacklevel=3)
    return Source(files, np.array(labels, np.int64), [_name(home) for home in classes])


def _is_shape(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.stem.lower() != "readme" and not path.is_dir()


def _holds_shapes(path: Path) -> bool:
    return path.is_dir() and any(map(_is_shape, visible(path)))


def _name(path: Path) -> str:
    # macOS may store an accent apart from its letter, which would sort differently.
    return unicodedata.normalize("NFC", path.name)
