"""Which shapes a path, a split and options name, and reading them one at a time."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path

import numpy as np

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name
from desenat_integrations._support.progress import with_progress
from desenat_integrations.data.clouds import ReadOptions, Shape, check_values
from desenat_integrations.data.columns import XYZ, scaled_colors, unscaled_colors
from desenat_integrations.data.folders import find_class_folders, find_resampled
from desenat_integrations.data.hdf5 import find_modelnet, find_scanobjectnn
from desenat_integrations.data.limits import MAX_BYTES, MAX_CLASSES, check_memory
from desenat_integrations.data.npz import find_npz
from desenat_integrations.data.parts import as_parts
from desenat_integrations.data.shapenetpart import find_shapenetpart
from desenat_integrations.data.shapes import SUFFIXES, read_columns, sample_surface
from desenat_integrations.data.source import OWN_SPLITS, Request, Source, stored_split
from desenat_integrations.data.stored import reading
from desenat_kernels.checks import check_count

_MESH_POINTS = 2048


@dataclass
class Selection:
    """Increasing `rows` of a source, and how to read them.

    Attributes:
        all_meshes: Whether every shape read so far was a mesh.
        notes: The warnings that reading has given about all the shapes together.
        stored: How many points the latest shape had before it was brought to size.
        parts: The `(N,)` parts of the latest shape's final points, if it has any.
    """

    source: Source
    rows: np.ndarray
    options: ReadOptions
    max_memory: int | None = None
    part_column: str | int | None = None
    max_classes: int = MAX_CLASSES
    all_meshes: bool = field(default=True, init=False)
    notes: list[str] = field(default_factory=list, init=False)
    stored: int = field(default=0, init=False)
    parts: np.ndarray | None = field(default=None, init=False)

    def check_memory(self, shapes: int) -> None:
        """Check what is known, before any points are read, of the memory that `shapes` of them take."""
        stored = self.source.archives[0].shape[1] if self.source.archives else 1
        check_memory((shapes, self.options.num_points or stored, 3), self.max_memory)

    def clouds(self, *, progress: bool = False) -> Iterator[np.ndarray]:
        """Each shape's final float32 points `(N, 3+F)`, all of one size."""
        options, first = self.options, None
        dropped, thinned, colored = 0, 0, None
        scaled: dict[tuple[tuple[int, ...], int], Path] = {}
        shapes = with_progress(self._shapes(), "Reading", show=progress, total=len(self.rows))
        for file, place, shape in shapes:
            with reading(file):
                points, names, parts = shape.points, shape.names, shape.parts
                self.all_meshes &= shape.faces is not None
                if options.drop_nan and (holes := np.isnan(points).any(axis=1)).any():
                    if holes.all():
                        raise ValueError(f"every point{place} has a NaN")
                    points, dropped, thinned = points[~holes], dropped + int(holes.sum()), thinned + 1
                    parts = None if parts is None else parts[~holes]
                advice = "" if options.drop_nan else ": drop_nan=True (--drop-nan) drops points with NaN"
                check_values(points, of=place, advice=advice)
                if (options.scale_colors or not colored) and (colors := unscaled_colors(points, names)):
                    if options.scale_colors:
                        points, top = scaled_colors(points, colors)
                        scaled.setdefault((tuple(colors), top), file)
                    else:
                        colored = f"{file} seems to have colours above 1 in channels {colors}"
                if shape.faces is not None:
                    points = sample_surface(shape._replace(points=points), options.num_points or _MESH_POINTS)
                self.stored, even_order = len(points), self.source.even_order or shape.faces is not None
                cloud = options.prepare(points, even_order=even_order, names=names)
                if parts is not None:
                    parts = as_parts(parts, self.max_classes)[options.rows(len(parts), even_order=even_order)]
                self.parts = parts
            first = first or (file, cloud.shape)
            _check_alike(file, cloud.shape, *first)
            yield cloud
        if dropped:
            self.notes.append(f"dropped {dropped} points with NaN from {thinned} of {len(self.rows)} shapes")
        if colored:
            self.notes.append(
                f"{colored}, which outweigh xyz: scale_colors=True (--scale-colors) scales them"
            )
        if sum(len(channels) for channels, _ in scaled) > 3:
            ways = [f"channels {[*channels]} of {file} by {top}" for (channels, top), file in scaled.items()]
            self.notes.append(
                f"scale_colors divided {', and '.join(ways[:3])}. If that is wrong, name the colours in a "
                "header, or leave the other channels out with columns= (--columns)"
            )
        for note in self.notes:
            warnings.warn(note, stacklevel=3)

    def _shapes(self) -> Iterator[tuple[Path, str, Shape]]:
        """Each shape's file, its place there in words, and its chosen columns."""
        start = 0
        for archive in self.source.archives:
            rows = self.rows[(self.rows >= start) & (self.rows < start + archive.shape[0])] - start
            start += archive.shape[0]
            if not len(rows):
                continue
            every = archive.read_parts(rows) if archive.read_parts else repeat(None, len(rows))
            for points, parts, row in zip(archive.read(rows), every, rows, strict=True):
                with reading(archive.path):
                    shape = self._with_parts(points, parts)
                yield archive.path, f" of shape {row}", shape
        for row in () if self.source.archives else self.rows:
            with reading(file := Path(self.source.files[row])):
                shape = self._with_parts(file, None)
            yield file, "", shape

    def _with_parts(self, stored: Path | np.ndarray, parts: np.ndarray | None) -> Shape:
        """The chosen columns of a file or an array, and the parts in `part_column`, or else `parts`."""
        options = self.options
        if self.part_column is not None:
            chosen = options.chosen or self.source.columns or XYZ
            options = replace(options, columns=(*chosen, self.part_column), xyz_only=False)
        shape = read_columns(stored, options) if isinstance(stored, Path) else options.select(stored)
        if self.part_column is None:
            return shape._replace(parts=parts)
        parts = shape.points[:, -1]
        # By value, as one column may be chosen by name and again by number.
        if (parts == shape.points[:, 3:-1].T).all(axis=1).any() and (parts != parts[:1]).any():
            warnings.warn("a channel equals the parts, so the model can read its answers", stacklevel=1)
        # The labels belong to a mesh's vertices, so its faces are not sampled.
        return Shape(shape.points[:, :-1], shape.names[:-1], parts=parts)


def select(
    path: PathLike,
    split: str,
    *,
    num_points: int | None = None,
    normalize: bool | None = None,
    z_up: bool = False,
    xyz_only: bool = False,
    max_bytes: int = MAX_BYTES,
    columns: str | Sequence[str | int] | None = None,
    drop_nan: bool = False,
    scale_colors: bool = False,
    subset: int | None = None,
    test_share: float | None = None,
    split_seed: int = 0,
    suffixes: Sequence[str] | None = None,
    max_memory: int | None = None,
    max_classes: int = MAX_CLASSES,
    sampling: str | None = None,
    part_column: str | int | None = None,
) -> Selection:
    """Find the shapes that `load_dataset` reads with these arguments. Only labels are read."""
    check_name("split", split, OWN_SPLITS)
    for name, count in {"num_points": num_points, "subset": subset, "max_classes": max_classes}.items():
        if count is not None:
            check_count(name, count)
    if test_share is not None and not 0 < test_share < 1:
        raise ValueError(f"test_share must lie between 0 and 1, got {test_share}")
    for suffix in suffixes or ():
        check_name("suffix", suffix, SUFFIXES)
    path = Path(path).expanduser().absolute()
    request = Request(max_bytes, max_classes, tuple(suffixes or SUFFIXES), test_share, split_seed)
    source = _find(path, split, request)
    if test_share is not None and not source.drawn:
        warnings.warn(f"{path} has splits of its own, so test_share is not used", stacklevel=3)
    rows = np.arange(len(source.labels))
    if split in ("fit", "val") and not source.has_val:
        rows = rows[_held_out(source.labels) == (split == "val")]
    if not len(rows):
        advice = ": it takes a class with two training shapes" if split == "val" else ""
        raise ValueError(f"the {split} split of {path} is empty{advice}")
    normalize = not source.normalized if normalize is None else normalize
    options = ReadOptions(
        num_points,
        normalize,
        z_up,
        xyz_only,
        max_bytes,
        columns,
        drop_nan,
        scale_colors,
        sampling or "random",
    )
    rows = rows[subset_rows(source.labels[rows], subset)]
    part_column = source.part_column if part_column is None else part_column
    return Selection(source, rows, options, max_memory, part_column, max_classes)


def subset_rows(labels: np.ndarray, count: int | None) -> np.ndarray:
    """At most `count` increasing rows, always the same, with each class in its own proportion."""
    if count is None or count >= len(labels):
        return np.arange(len(labels))
    return np.sort(labels.argsort(kind="stable")[np.arange(count) * len(labels) // count])


def _find(path: Path, split: str, request: Request) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"there is no dataset at {path}: no such file or folder")
    for find in (
        find_npz,
        find_scanobjectnn,
        find_modelnet,
        find_resampled,
        find_shapenetpart,
        find_class_folders,
    ):
        knows_val = find in (find_modelnet, find_shapenetpart)
        if source := find(path, split if knows_val else stored_split(split), request):
            return source
    raise ValueError(
        f"{path} is not a dataset. Give a folder of <class>/{{train,test}}/<file> or <class>/<file>; "
        "the folder of ModelNet's ply_data_*.h5, of modelnet40_normal_resampled, of ScanObjectNN "
        "or of ShapeNetPart; or a .npz"
    )


def _held_out(labels: np.ndarray) -> np.ndarray:
    """Mark a tenth of each class, evenly spaced. Nothing is drawn, so no library can change the split."""
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:
            count = max(1, (len(members) + 5) // 10)
            held[members[(2 * np.arange(count) + 1) * len(members) // (2 * count)]] = True
    return held


def _check_alike(file: Path, shape: tuple[int, ...], first: Path, expected: tuple[int, ...]) -> None:
    for axis, unit, advice in (
        (1, "channels", "xyz_only=True (--xyz-only) to keep only xyz, or columns= (--columns)"),
        (0, "points", "num_points= (--num-points) to bring all shapes to one size"),
    ):
        if shape[axis] != expected[axis]:
            raise ValueError(
                f"{file} has {shape[axis]} {unit}, but {first} has {expected[axis]}: pass {advice}"
            )
