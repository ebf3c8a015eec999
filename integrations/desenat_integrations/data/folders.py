"""Datasets with one file a shape: class folders, ModelNet's OFF tree and `modelnet40_normal_resampled`."""

import hashlib
import os
import unicodedata
import warnings
from pathlib import Path

import numpy as np

from desenat_integrations.data.source import Request, Source
from desenat_integrations.data.stored import read_lines

_SPLITS = ("train", "test")
# What meshes and file managers leave beside the shapes.
_COMPANIONS = (".mtl", ".png", ".jpg", ".jpeg", ".db", ".ini")


def find_resampled(folder: Path, split: str, request: Request) -> Source | None:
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


def find_class_folders(folder: Path, split: str, request: Request) -> Source | None:
    """List `<class>/<split>/<file>` or `<class>/<file>`, or return `None` if `folder` is no such dataset."""
    candidates = [entry for entry in _entries(folder) if entry.is_dir()] if folder.is_dir() else []
    splits: dict[os.DirEntry, list[os.DirEntry]] = {home: [] for home in candidates}
    unread: list[str] = []
    for home in candidates:
        for entry in _entries(home):
            if entry.name.lower() in _SPLITS and entry.is_dir():
                splits[home].append(entry)
            # Shapes beside the splits, or in a folder such as a misspelt split.
            elif _is_shape(entry, request) or _holds_shapes(entry, request):
                unread.append(entry.path)
    # A class counts whichever split it has, so that both splits number the classes alike.
    classes = [home for home in candidates if splits[home]]
    if has_splits := bool(classes):
        expected = f"<class>/{split}/<file> ending in {', '.join(request.suffixes)}"
    else:
        expected = f"<class>/<file> ending in {', '.join(request.suffixes)}"
        classes = [home for home in candidates if _holds_shapes(home, request)]
        if not classes or any(home.name.lower() in _SPLITS for home in classes):
            return None
        if request.test_share is None:
            raise ValueError(
                f"{folder} has <class>/<file> with no train and test folders: "
                "pass test_share= (--test-share), such as 0.2, for a seeded split"
            )
        unread = [home.path for home in candidates if home not in classes and _entries(home)]
    # Strings take a third of the memory of Paths, and there may be a million.
    files: list[str] = []
    labels: list[int] = []
    for label, home in enumerate(classes):
        inner = [entry for entry in splits[home] if entry.name.lower() == split] if has_splits else [home]
        shapes = []
        for entry in sorted((entry for place in inner for entry in _entries(place)), key=_name):
            if _is_shape(entry, request):
                shapes.append(entry)
            elif not entry.name.lower().endswith(_COMPANIONS):
                unread.append(entry.path)
        files += [entry.path for entry in (shapes if has_splits else _drawn(home, shapes, split, request))]
        labels += [label] * (len(files) - len(labels))
    if not files:
        needs = "" if has_splits else ", and a class with two shapes"
        raise FileNotFoundError(f"{folder} has no {split} split: expected {expected}{needs}")
    if unread:
        more = f" and {len(unread) - 1} more" if unread[1:] else ""
        warnings.warn(f"passed over {unread[0]}{more}: only {expected} is read", stacklevel=3)
    return Source(files, np.array(labels, np.int64), [_name(home) for home in classes], drawn=not has_splits)


def _drawn(home: os.DirEntry, shapes: list[os.DirEntry], split: str, request: Request) -> list[os.DirEntry]:
    """A class's shapes of one split. They are ranked by a hash, so no library or machine can change it."""
    assert request.test_share is not None

    def rank(entry: os.DirEntry) -> bytes:
        name = f"{request.split_seed}/{_name(home)}/{_name(entry)}"
        return hashlib.sha256(name.encode(errors="surrogateescape")).digest()

    count = min(max(int(request.test_share * len(shapes) + 0.5), 1), len(shapes) - 1)
    test = set(sorted(shapes, key=rank)[:count])
    return [entry for entry in shapes if (entry in test) == (split == "test")]


def _entries(folder: Path | os.DirEntry) -> list[os.DirEntry]:
    """What `folder` holds, without hidden entries, in an order that is the same on every machine."""
    with os.scandir(os.fspath(folder)) as entries:
        return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda e: (_name(e), e.name))


def _is_shape(entry: os.DirEntry, request: Request) -> bool:
    stem, _, suffix = entry.name.lower().rpartition(".")
    return f".{suffix}" in request.suffixes and stem not in ("", "readme") and not entry.is_dir()


def _holds_shapes(entry: os.DirEntry, request: Request) -> bool:
    return entry.is_dir() and any(_is_shape(inner, request) for inner in _entries(entry))


def _name(entry: os.DirEntry) -> str:
    # macOS may store an accent apart from its letter, which would sort differently.
    return unicodedata.normalize("NFC", entry.name)
