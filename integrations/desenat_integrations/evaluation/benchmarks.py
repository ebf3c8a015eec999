"""The two benchmarks, read from files or generated."""

from collections.abc import Callable
from functools import partial as bind
from pathlib import Path
from typing import ClassVar, Self

from torch import Tensor

from desenat_integrations._support.files import PathLike
from desenat_integrations.corruptions import (
    NEEDS_MESHES,
    SEVERITIES,
    clean_points,
    corrupt,
    layouts,
    read_manifest,
)
from desenat_integrations.corruptions.layouts import CLEAN
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
from desenat_integrations.data import PointDataset
from desenat_integrations.evaluation.conditions import OFFICIAL_SHAPES, TITLES, SetName

_MODELNET40 = (
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio "
    "range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
)


class Benchmark:
    """A benchmark's test sets. None is kept in memory: `load` reads or generates one.

    Every file is read and checked here, so give one object to any number of `evaluate` calls.

    Args:
        folder: the benchmark's files, or what `desenat corrupt` wrote.
        partial: score the files that are there, instead of refusing a folder that lacks some.

    Attributes:
        sets: the `(corruption, severity)` of each set, after `("clean", 0)`.
        labels: `(S,)`, the same in every set.
        classes: names by class number; empty where the files do not say.
        origin: `"official"`, `"generated"` or `"unofficial"`, as in `Conditions`.
        seed: of generated sets, and None for others.
    """

    name: ClassVar[str]
    download: ClassVar[str]

    sets: list[SetName]
    labels: Tensor
    classes: tuple[str, ...]
    origin: str
    seed: int | None
    _read: Callable[[str, int], Tensor]

    def __init__(self, folder: PathLike, *, partial: bool = False) -> None:
        folder = Path(folder).absolute()
        self.check_exists(
            folder, f"generate the sets from your own data with {type(self).__name__}.generate (--data)"
        )
        manifest = read_manifest(folder)
        self.sets, missing, self.labels = layouts.check_folder(folder, self.name)
        if not partial and (missing := [file for file in missing if file not in self._optional_files()]):
            raise FileNotFoundError(
                f"{folder} lacks {', '.join(missing)}. To score the other files in a report marked partial, "
                "pass partial=True (--partial)."
            )
        if self.sets == [CLEAN]:
            raise FileNotFoundError(f"{folder} holds a clean set and no corrupted one")
        if manifest is not None:
            self.origin, self.seed, self.classes = "generated", manifest.seed, tuple(manifest.classes)
        elif len(self.labels) == OFFICIAL_SHAPES:
            self.origin, self.seed, self.classes = "official", None, tuple(_MODELNET40.split())
        else:
            self.origin, self.seed, self.classes = "unofficial", None, ()
        self._read = bind(_read, folder, self.name)

    @classmethod
    def generate(
        cls, dataset: PointDataset, *, seed: int = 0, num_points: int | None = None, viewpoint: bool = False
    ) -> Self:
        """The benchmark's corruptions of any dataset. Without meshes there is no `occlusion` or `lidar`.

        Args:
            num_points: points that the corruptions start from. Default: 1,024, or all of a smaller cloud.
            viewpoint: add the `viewpoint` scan, which is reported beside the benchmark and enters no mean.
        """
        if not isinstance(dataset, PointDataset):
            raise TypeError(f"dataset must be a PointDataset, got {type(dataset).__name__}")
        if num_points is None:
            num_points = min(OFFICIAL_POINTS, dataset.points.shape[1])
        self = cls.__new__(cls)
        left_out = NEEDS_MESHES if dataset.meshes is None else ()
        self.sets = [name for name in layouts.all_sets(cls.name) if name[0] not in left_out]
        self.sets += [("viewpoint", severity) for severity in SEVERITIES if viewpoint]
        self.labels, self.classes = dataset.labels.cpu(), tuple(dataset.classes)
        self._read = bind(_generate, dataset, cls.name, seed, num_points)
        # Refuses unusable clouds and arguments now.
        self.load(*CLEAN)
        self.origin, self.seed = "generated", int(seed)
        return self

    def load(self, corruption: str, severity: int) -> Tensor:
        """One of `sets`, as `(S, N, 3+F)` float32."""
        if (corruption, severity) not in self.sets:
            raise ValueError(f"{self!r} has no set {corruption!r} at severity {severity!r}")
        return self._read(corruption, severity)

    @classmethod
    def check_exists(cls, folder: Path, otherwise: str) -> None:
        if not folder.is_dir():
            raise FileNotFoundError(
                f"{folder} is not a folder. Download {TITLES[cls.name]} from {cls.download} and unpack it "
                f"there, or {otherwise}."
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.sets)} {self.origin} sets of {len(self.labels):,} shapes>"

    def _optional_files(self) -> set[str]:
        return set()


class PointCloudC(Benchmark):
    """PointCloud-C (ModelNet-C): 7 corruptions at 5 severities. See `Benchmark` for the arguments."""

    name = "pointcloud_c"
    download = "https://pointcloud-c.github.io/download.html"


class ModelNet40C(Benchmark):
    """ModelNet40-C: 15 corruptions at 5 severities. See `Benchmark` for the arguments.

    A folder made without meshes, which has no `occlusion` or `lidar` file at all, gives a partial report
    unasked. The clean set enters none of this benchmark's figures, and may be absent.
    """

    name = "modelnet40_c"
    download = "https://zenodo.org/record/6017834"

    def _optional_files(self) -> set[str]:
        scans = [(name, severity) for name in NEEDS_MESHES for severity in SEVERITIES]
        optional = [CLEAN, *(scans if set(scans).isdisjoint(self.sets) else [])]
        return {layouts.file_name(self.name, *name) for name in optional}


BENCHMARKS: dict[str, type[Benchmark]] = {kind.name: kind for kind in (PointCloudC, ModelNet40C)}


def _read(folder: Path, benchmark: str, corruption: str, severity: int) -> Tensor:
    return layouts.read_set(folder, benchmark, corruption, severity)[0]


def _generate(
    dataset: PointDataset, benchmark: str, seed: int, num_points: int, corruption: str, severity: int
) -> Tensor:
    if (corruption, severity) == CLEAN:
        return clean_points(dataset.points, benchmark, seed=seed, num_points=num_points)
    name = corruption if corruption == "viewpoint" else f"{benchmark}/{corruption}"
    return corrupt(dataset.points, name, severity, seed=seed, num_points=num_points, meshes=dataset.meshes)
