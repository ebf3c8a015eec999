"""Datasets with one file a shape: class folders, `modelnet40_normal_resampled` and ShapeNetPart's text."""

import os
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from desenat_integrations._support.files import parse_json
from desenat_integrations.data.parts import SHAPENET_CATEGORIES
from desenat_integrations.data.published import are_published, is_published
from desenat_integrations.data.shapes import SUFFIXES
from desenat_integrations.data.source import Source, stored_splits
from desenat_integrations.data.stored import read_categories, read_lines, reading
from desenat_integrations.options.reading import NORMALS, XYZ, Reading

# Formats of shapes for which there is no reader.
_FOREIGN = (".e57", ".ptx", ".glb", ".gltf", ".fbx", ".3mf", ".dae", ".vtk", ".step", ".stp", ".npz", ".h5")
# What meshes and file managers leave beside the shapes.
_COMPANIONS = (".mtl", ".png", ".jpg", ".jpeg", ".db", ".ini")


def find_resampled(folder: Path, split: str, request: Reading) -> Source | None:
    """List `<class>/<class>_NNNN.txt` as `modelnet40_<split>.txt` does; `None` for another dataset."""
    names = max(folder.glob("modelnet[14]0_shape_names.txt"), default=None)
    if names is None:
        return None
    classes = read_lines(names)
    listing = names.with_name(names.name.replace("shape_names", stored_splits(split)[0]))
    files, labels = [], []
    for shape in read_lines(listing):
        name = shape.rpartition("_")[0]
        if name not in classes:
            raise ValueError(f"{listing} lists {shape!r}, whose class is not in {names.name}")
        files.append(folder / name / f"{shape}.txt")
        labels.append(classes.index(name))
    source = Source(files, np.array(labels, np.int64), classes)
    if is_published(are_published(classes), request):
        return source._replace(published=True, in_order=True, defaults={"columns": (*XYZ, *NORMALS)})
    return source


def find_class_folders(folder: Path, split: str, request: Reading) -> Source | None:
    """List `<class>/<split>/<file>` or `<class>/<file>`, or return `None` if `folder` is no such dataset."""
    candidates = [entry for entry in _entries(folder) if entry.is_dir()] if folder.is_dir() else []
    suffixes = request.suffixes or SUFFIXES
    splits = {home: [entry for entry in _entries(home) if _is_split(entry, request)] for home in candidates}
    # A class counts whichever split it has, so that all splits number the classes alike.
    classes = [home for home in candidates if splits[home]]
    has_val = any(entry.name.lower() == "val" and _entries(entry) for own in splits.values() for entry in own)
    wanted = stored_splits(split, has_val)
    if has_splits := bool(classes):
        layout, expected = "<class>/{train,val,test}/<file>", f"<class>/{wanted[0]}/<file>"
    else:
        layout = expected = "<class>/<file>"
        classes = [home for home in candidates if any(_is_shape(entry, suffixes) for entry in _entries(home))]
        if not classes or any(_is_split(home, request) for home in classes):
            return None
    expected += f" ending in {', '.join(suffixes)}"
    # Strings take a third of the memory of Paths, and there may be a million.
    files: list[str] = []
    labels: list[int] = []
    unread = [home for home in candidates if home not in classes and _entries(home)]
    for label, home in enumerate(classes):
        inner = [entry for entry in splits[home] if entry.name.lower() in wanted] if has_splits else [home]
        shapes = []
        for entry in sorted((entry for place in inner for entry in _entries(place)), key=_name):
            if _is_shape(entry, suffixes):
                shapes.append(entry)
            elif not entry.name.lower().endswith(_COMPANIONS):
                unread.append(entry)
        if has_splits:
            beside = (entry for entry in _entries(home) if not _is_split(entry, request))
            unread += [
                entry for entry in beside if _is_shape(entry, suffixes) or _holds_shapes(entry, suffixes)
            ]
        elif request.test_share is None:
            raise ValueError(
                f"{folder} has <class>/<file> with no train and test folders: "
                "pass test_share= (--test-share), such as 0.2, for a seeded split"
            )
        files += [entry.path for entry in shapes]
        labels += [label] * (len(files) - len(labels))
    unread = [entry for entry in unread if not (entry.is_dir() and request.skips(entry.name))]
    if lost := next((entry for entry in unread if _holds_shapes(entry, (*suffixes, *_FOREIGN))), None):
        raise ValueError(
            f"the shapes in {lost.path} would not be read, as they are not {layout} ending in "
            f"{', '.join(suffixes)}. Rename the folder, or pass over it with skip= (--skip)"
        )
    if not files:
        raise FileNotFoundError(f"{folder} has no {wanted[0]} split: expected {expected}")
    if unread:
        more = f" and {len(unread) - 1} more" if unread[1:] else ""
        warnings.warn(f"passed over {unread[0].path}{more}: only {expected} is read", stacklevel=3)
    names = [_name(home) for home in classes]
    is_modelnet = are_published(names) and all(file.lower().endswith(".off") for file in files)
    published = is_modelnet and request.published is not False
    source = Source(files, np.array(labels, np.int64), names)
    return source._replace(published=published, drawn=not has_splits, has_val=has_val)


def _entries(folder: Path | os.DirEntry) -> list[os.DirEntry]:
    """What `folder` holds, without hidden entries, in an order that is the same on every machine."""
    with os.scandir(os.fspath(folder)) as entries:
        return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda e: (_name(e), e.name))


def _is_split(entry: os.DirEntry, request: Reading) -> bool:
    splits = ("train", "test") if request.skips("val") else ("train", "val", "test")
    return entry.name.lower() in splits and entry.is_dir()


def _is_shape(entry: os.DirEntry, suffixes: Sequence[str]) -> bool:
    stem, _, suffix = entry.name.lower().rpartition(".")
    return f".{suffix}" in suffixes and stem not in ("", "readme") and not entry.is_dir()


def _holds_shapes(entry: os.DirEntry, suffixes: Sequence[str], depth: int = 4) -> bool:
    """Links may lead back, so the search has a depth."""
    inside = _entries(entry) if depth and entry.is_dir() else []
    return any(_is_shape(inner, suffixes) or _holds_shapes(inner, suffixes, depth - 1) for inner in inside)


def _name(entry: os.DirEntry) -> str:
    # macOS may store an accent apart from its letter, which would sort differently.
    return unicodedata.normalize("NFC", entry.name)


def find_shapenetpart(folder: Path, split: str, request: Reading) -> Source | None:
    """List `<synset>/<id>.txt` as `train_test_split` does; `None` for another dataset."""
    names = folder / "synsetoffset2category.txt"
    if not (names.is_file() and (folder / "train_test_split").is_dir()):
        return None
    categories = read_categories(names)
    numbers = {synset: number for number, synset in enumerate(categories)}
    listed = []
    for name in stored_splits(split, has_val=True):
        with reading(listing := folder / "train_test_split" / f"shuffled_{name}_file_list.json"):
            for entry in parse_json(listing.read_bytes()):
                *_, synset, shape = PurePosixPath(entry).parts
                if synset not in numbers:
                    raise ValueError(f"it lists {synset}/{shape}, whose category is not in {names.name}")
                listed.append(folder / synset / f"{shape}.txt")
    files = sorted(file for file in listed if file.is_file())
    if not files:
        raise FileNotFoundError(f"{folder} has no {split} split: none of the files that it lists is there")
    if absent := sorted({*listed} - {*files}):
        warnings.warn(
            f"passed over {len(absent)} of the {len(listed)} listed files, such as the absent {absent[0]}",
            stacklevel=3,
        )
    labels = np.array([numbers[file.parent.name] for file in files], np.int64)
    classes = list(categories.values())
    # Copies often keep only some of its synsets.
    known = {*classes} <= {*SHAPENET_CATEGORIES} and "".join(categories).isdecimal()
    published = is_published(known, request)
    defaults = {"part_column": 6, "columns": (*XYZ, *NORMALS) if published else None}
    return Source(files, labels, classes, published=published, defaults=defaults, has_val=True)
