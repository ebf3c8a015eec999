"""Which shapes a path, a split and options name, and reading them one at a time."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path

import numpy as np
import torch

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name
from desenat_integrations._support.progress import with_progress
from desenat_integrations.data.archives import find_modelnet, find_npz, find_scanobjectnn
from desenat_integrations.data.clouds import Shape
from desenat_integrations.data.columns import ADVICE, color_channels, with_colors_named
from desenat_integrations.data.folders import find_class_folders, find_resampled, find_shapenetpart
from desenat_integrations.data.limits import check_memory
from desenat_integrations.data.parts import UNLABELLED, as_parts
from desenat_integrations.data.preparation import AS_PRETRAINED, VOTERS, Preparation, Prepared
from desenat_integrations.data.shapes import SUFFIXES, from_array, read_columns
from desenat_integrations.data.signatures import copies, file_signatures
from desenat_integrations.data.source import SPLITS, Source
from desenat_integrations.data.splits import split_rows, subset_rows
from desenat_integrations.data.stored import reading
from desenat_integrations.data.tally import Tally
from desenat_integrations.options.reading import AUTO, CONVENTIONS, Columns, Reading, voting_rows

_LAYOUTS = (find_npz, find_scanobjectnn, find_modelnet, find_resampled, find_shapenetpart, find_class_folders)
# A command selects several splits of the same files.
_LATEST_COPIES: dict[tuple, np.ndarray] = {}
_LATEST_UP: dict[tuple, str] = {}


@dataclass
class Selection:
    """Increasing `rows` of a source, and how to read them.

    Attributes:
        all_meshes: Whether every shape read so far was a mesh.
        notes: The warnings that reading has given about all the shapes together.
    """

    source: Source
    rows: np.ndarray
    reading: Reading
    preparation: Preparation
    is_published_test: bool = False
    all_meshes: bool = field(default=True, init=False)
    notes: list[str] = field(default_factory=list, init=False)
    # The first file of each way in which the chosen channels were found and named.
    _channels: dict[tuple[Columns, tuple[str, ...]], Path] = field(default_factory=dict, init=False)

    @property
    def labels(self) -> np.ndarray:
        return self.source.labels[self.rows]

    @property
    def files(self) -> list[str] | None:
        return None if self.source.archives else [str(self.source.files[row]) for row in self.rows]

    def check_memory(self, shapes: int) -> None:
        """Check what is known, before any points are read, of the memory that `shapes` of them take."""
        stored = self.source.archives[0].shape[1] if self.source.archives else 1
        check_memory((shapes, self.preparation.num_points or stored, 3), self.reading.max_memory)

    def fitted(self) -> Preparation:
        """The preparation that asks a new file, by name, for the channels that `scans` has found."""
        columns, names = zip(*self._channels, strict=True)
        agreed = columns[0] if len({*columns}) == 1 and self.preparation.columns else self.preparation.columns
        return Preparation.of(self.preparation, columns=agreed, names=map(max, zip(*names, strict=True)))

    def scans(self, *, progress: bool = False) -> Iterator[Prepared]:
        """Each shape, prepared. The clouds have one size, and any parts are checked."""
        preparation, first, tally = self.preparation, None, Tally()
        colored: dict[tuple[tuple[int, ...], int], Path] = {}
        if self.source.archives and preparation.num_points is None:
            preparation = replace(preparation, num_points=self.source.archives[0].shape[1])
        shapes = with_progress(self._shapes(), "Reading", show=progress, total=len(self.rows))
        for file, name, shape in shapes:
            with reading(file, name):
                scan = preparation.prepare(shape, in_order=self.source.in_order)
                if shape.parts is not None:
                    scan = scan._replace(shape=scan.shape._replace(parts=self._checked_parts(scan)))
            first = first or (file, scan)
            _check_alike(file, scan, *first)
            self._note_channels(file, scan.shape)
            self.all_meshes &= shape.faces is not None
            tally.add(name or file, scan)
            if preparation.scale_colors and len(shape.names) > 3 and (colors := _unscaled_colors(scan)):
                colored.setdefault(colors, file)
            yield scan
        self.notes += tally.dropped()
        ways = [f"channels {[*channels]} of {file} by {top}" for (channels, top), file in colored.items()]
        if sum(len(channels) for channels, _ in colored) > 3:
            self.notes.append(
                f"scale_colors divided {', and '.join(ways[:3])}. If that is wrong, name the colours in a "
                "header, or leave the other channels out with columns= (--columns)"
            )
        for note in self.notes:
            warnings.warn(note, stacklevel=4)

    def _shapes(self) -> Iterator[tuple[Path, str | None, Shape]]:
        """Each shape's file, its name in an archive, and its chosen columns."""
        start, part = 0, self.reading.part_column
        for archive in self.source.archives:
            rows = self.rows[(self.rows >= start) & (self.rows < start + archive.shape[0])] - start
            start += archive.shape[0]
            if not len(rows):
                continue
            every = archive.read_parts(rows) if archive.read_parts else repeat(None, len(rows))
            for points, parts, row in zip(archive.read(rows), every, rows, strict=True):
                with reading(archive.path):
                    shape = from_array(points, self.preparation.columns, part)
                shape = shape._replace(parts=parts) if part is None else shape
                yield archive.path, f"shape {row} of {archive.path}", shape
        for row in () if self.source.archives else self.rows:
            with reading(file := Path(self.source.files[row])):
                shape = read_columns(file, self.preparation, part)
            yield file, None, shape

    def _checked_parts(self, scan: Prepared) -> np.ndarray:
        points, parts = scan.shape.points, scan.shape.parts
        assert parts is not None
        # By value, as one column may be chosen by name and again by number.
        if (parts == points[:, 3:].T).all(axis=1).any() and (parts != parts[:1]).any():
            warnings.warn("a channel equals the parts, so the model can read its answers", stacklevel=1)
        if scan.invalid:
            parts = np.where(np.isfinite(points).all(axis=1), parts, np.int64(UNLABELLED))
        return as_parts(parts, self.reading.max_classes)

    def _note_channels(self, file: Path, shape: Shape) -> None:
        if (way := (shape.columns, tuple(shape.names))) in self._channels:
            return
        for (columns, _), other in self._channels.items():
            for ours, theirs in zip(shape.columns[3:], columns[3:], strict=True):
                if isinstance(ours, str) and isinstance(theirs, str) and ours.lower() != theirs.lower():
                    raise ValueError(f"{file} has {ours!r} where {other} has {theirs!r}: {ADVICE}")
        self._channels[way] = file


def select(path: PathLike, split: str, request: Reading) -> Selection:
    """Find the shapes that `load_dataset` reads. Only labels are read."""
    check_name("split", split, SPLITS)
    for suffix in request.suffixes or ():
        check_name("suffix", suffix, SUFFIXES)
    source = find_source(path, split, request)
    if request.test_share is not None and not source.drawn:
        warnings.warn(f"{path} has splits of its own, so test_share is not used", stacklevel=3)
    usual: dict = {"sampling": "random", "drop_strays": False} if source.published else {}
    usual |= source.defaults
    request = Reading.of(request, **{name: usual[name] for name in usual if getattr(request, name) is None})
    if request.up == AUTO:
        request = Reading.of(request, up=_up_axis(path, source, request), conventions=CONVENTIONS)
    rows = np.arange(len(source.labels))
    if source.drawn or (split in ("fit", "val") and not source.has_val):
        rows = split_rows(source, split, request, _copies(source, request))
    if not len(rows):
        raise ValueError(
            f"the {split} split of {path} is empty: it takes a class with two shapes that are neither copies "
            "nor of one group. If shapes that differ little were taken for copies, pass group_copies=False "
            "(--no-group-copies)"
        )
    rows = rows[subset_rows(source.labels[rows], request.subset)]
    return Selection(source, rows, request, Preparation.of(request), source.published and split == "test")


def find_source(path: PathLike, split: str, request: Reading) -> Source:
    if not (path := Path(path).expanduser().absolute()).exists():
        raise FileNotFoundError(f"there is no dataset at {path}: no such file or folder")
    for find in _LAYOUTS:
        if source := find(path, split, request):
            return source
    raise ValueError(
        f"{path} is not a dataset. Give a folder of <class>/{{train,test}}/<file> or <class>/<file>; "
        "the folder of ModelNet's ply_data_*.h5, of modelnet40_normal_resampled, of ScanObjectNN "
        "or of ShapeNetPart; or a .npz"
    )


def sample_scans(source: Source, request: Reading) -> list[Prepared]:
    """A few training shapes, evenly by class, as a pretrained model takes them. Faults are left for later."""
    scans: list[Prepared] = []
    preparation = Preparation.of(request, **AS_PRETRAINED)
    rows = np.arange(len(source.labels))
    if source.drawn:
        rows = split_rows(source, "train", request, _copies(source, request))
    if not source.archives:
        rows = rows[voting_rows([source.files[row] for row in rows.tolist()])]
    request = Reading.of(request, part_column=None)
    rows = rows[subset_rows(source.labels[rows], VOTERS)]
    # An archive is read once, and a bad file hides no other.
    for group in [rows] if source.archives else rows[:, None]:
        with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
            for _, _, shape in Selection(source, group, request, preparation)._shapes():
                with suppress(ValueError):
                    scans.append(preparation.prepare(shape, in_order=source.in_order))
    return scans


def _up_axis(path: PathLike, source: Source, request: Reading) -> str:
    """By the training split, so that all splits agree."""
    if source.published:
        return "z" if str(source.files[0]).lower().endswith(".off") else "y"
    with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
        source = find_source(path, "train", request)
    key = _stamps(source), request.columns, request.test_share, request.split_seed, request.group_by
    if key not in _LATEST_UP:
        from desenat_integrations.runs.upright import judge_up

        _LATEST_UP.clear()
        _LATEST_UP[key] = judge_up(sample_scans(source, request), str(path))[0]
    return _LATEST_UP[key]


def _copies(source: Source, request: Reading) -> np.ndarray:
    """The pairs of rows that are copies of one shape. A published dataset keeps its usual split."""
    if source.published or not request.group_copies:
        return np.empty((0, 2), np.int64)
    key = _stamps(source), len(source.labels), Reading.of(request, subset=None, num_points=None, size=None)
    if key not in _LATEST_COPIES:
        whole = Selection(source, np.arange(len(source.labels)), request, Preparation.of(request))
        # Whatever is worth a warning is told when the split itself is read.
        with warnings.catch_warnings(action="ignore"):
            known = torch.stack([file_signatures(shape, request.up) for _, _, shape in whole._shapes()])
        _LATEST_COPIES.clear()
        _LATEST_COPIES[key] = copies(known)
    return _LATEST_COPIES[key]


def _stamps(source: Source) -> tuple[tuple[str, int, int], ...]:
    statuses = {str(file): Path(file).stat() for file in dict.fromkeys(source.files)}
    return tuple((file, status.st_size, status.st_ctime_ns) for file, status in statuses.items())


def _unscaled_colors(scan: Prepared) -> tuple[tuple[int, ...], int] | None:
    """The channels that hold colours above 1 in the file, and the largest value of their kind."""
    points = scan.shape.points[np.isfinite(scan.shape.points).all(axis=1)]
    colors = color_channels(with_colors_named(points, scan.shape.names))
    most = points[:, colors].max(initial=0)
    return (tuple(colors), 255 if most <= 255 else 65535) if most > 1 else None


def _check_alike(file: Path, scan: Prepared, first: Path, expected: Prepared) -> None:
    for axis, unit, advice in (
        (1, "channels", "columns= (--columns) to choose the same of each"),
        (0, "points", "num_points= (--num-points) to bring all shapes to one size"),
    ):
        size, other = ((len(each.cloud), each.points.shape[1])[axis] for each in (scan, expected))
        if size != other:
            raise ValueError(f"{file} has {size} {unit}, but {first} has {other}: pass {advice}")
