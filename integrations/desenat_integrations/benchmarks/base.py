"""What a benchmark is."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial as bind
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from desenat_integrations._support.files import PathLike
from desenat_integrations.benchmarks.definition import Definition
from desenat_integrations.benchmarks.layout import CLEAN, MAX_BYTES, Layout, SetName, is_marked, read_manifest
from desenat_integrations.corruptions import SEVERITIES, Corruption, scans
from desenat_integrations.corruptions.generate import generate_set, generator_version
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
from desenat_integrations.data import PointDataset
from desenat_integrations.data.classes import class_numbers
from desenat_integrations.data.parts import UNLABELLED, CategoryParts, find_category_parts
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.signatures import WIDTH
from desenat_integrations.tasks import CLASSIFICATION, Task
from desenat_kernels.scanner import first_copies

# Any benchmark can add it to generated sets. It enters no mean.
VIEWPOINT = Corruption(
    scans.viewpoint, "The points seen from one side. A severity is a direction of view.", oversample=4
)
# The deployed protocol adds these. They enter no mean either.
FAULTS = {
    "strays": Corruption(scans.strays, "From one point to 5 % more lie at 1.5 to 6 radii.", appends=True),
    "missing_returns": Corruption(scans.missing_returns, "From one row to a third of them are 0,0,0."),
}
_UNCHANGED = Corruption(lambda clouds, severity, draws: clouds, "")


class Benchmark:
    """A subclass defines a benchmark, and an instance is its test sets, which `load` reads or generates.

    A subclass sets `name`, `title` and `corruptions`, and any of the other class attributes.
    Every file is read and checked here, so give one object to any number of `evaluate` calls.

    If the `task` labels points, a corruption gets each point's part as the last channel, and must carry it
    along. The points that one `appends` are given to the model, and left out of the score.

    Args:
        folder: the benchmark's files, or what `desenat corrupt` wrote.
        partial: score the files that are there, instead of refusing a folder that lacks some.
        max_bytes: refuse a set that is larger. The default is 4 GiB.

    Attributes:
        sets: the `(corruption, severity)` of each set, after `("clean", 0)`.
        labels: `(S,)`, the same in every set.
        classes: names by class number; empty where the files do not say.
        origin: `"official"`, `"generated"` or `"unofficial"`, as in `Conditions`.
        seed, generator: the seed and the generator's version of generated sets, and None for others.
        files: each shape's path, where the sets were generated from one file a shape.
        published: whether the shapes are a published test set, which is always scored whole.
        protocol: `"deployed"` for scans that are corrupted and then prepared, and else `"official"`.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    corruptions: ClassVar[Mapping[str, Corruption]]
    task: Task = CLASSIFICATION
    groups: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Corruptions whose error rates are also reported together."""
    usual_points: ClassVar[int] = OFFICIAL_POINTS
    """How many points of a shape the corruptions start from."""
    random_subset: ClassVar[bool] = False
    """Each set starts from a random subset of a shape's points, in place of the first."""
    baseline_name: ClassVar[str] = "the baseline"
    baseline: ClassVar[Mapping[str, float]] = {}
    """A published score for `"clean"` and each corruption, which mCE and RmCE divide by."""
    training_rule: ClassVar[str] = ""
    """What the benchmark forbids a model to train on, as a sentence."""
    layout: ClassVar[Layout] = Layout()
    clean_is_optional: ClassVar[bool] = False
    download: ClassVar[str] = ""
    official_shapes: ClassVar[int | None] = None
    """Files with so many shapes and no manifest are the official ones, with `official_classes`."""
    official_classes: ClassVar[tuple[str, ...]] = ()

    sets: list[SetName]
    labels: Tensor
    classes: tuple[str, ...]
    origin: str
    seed: int | None = None
    generator: int | None = None
    files: Sequence[str] | None = None
    file_signatures: Tensor | None = None
    published: bool = False
    preparation: Preparation | None = None
    protocol: str = "official"
    read: Callable[[str, int], Any]

    def __init_subclass__(cls) -> None:
        if "corruptions" not in vars(cls):
            return
        # With a parent's name, its reports and folders would pass for the parent's.
        if not {"name", "title"} <= vars(cls).keys():
            raise ValueError(f"{cls.__name__} has its own corruptions, so it needs its own name and title")
        for name in (cls.name, *cls.corruptions):
            if not re.fullmatch(r"\w+", name) or name in ("clean", "viewpoint"):
                raise ValueError(f"{cls.__name__} cannot use the name {name!r}: it is taken, or not one word")
        if not cls.corruptions or not all(isinstance(each, Corruption) for each in cls.corruptions.values()):
            raise ValueError(
                f"{cls.__name__}.corruptions must map names to Corruption(function, description)"
            )
        cls.definition()

    def __init__(self, folder: PathLike, *, partial: bool = False, max_bytes: int = MAX_BYTES) -> None:
        folder = Path(folder).absolute()
        self.check_exists(
            folder, f"generate the sets from your own data with {type(self).__name__}.generate (--data)"
        )
        manifest = read_manifest(folder)
        if manifest is not None and manifest.benchmark != self.name:
            raise ValueError(f"{folder} holds sets of {manifest.benchmark}, not of {self.name}")
        self._check_files(folder, partial, max_bytes)
        if manifest is not None:
            self.origin, self.classes = "generated", tuple(manifest.classes)
            self.seed, self.generator = manifest.seed, manifest.generator
            self.task, self.published = self.task.given(manifest.category_parts), manifest.published
            self.preparation = Preparation(**manifest.preparation) if manifest.preparation else None
            if manifest.signatures is not None:
                values = torch.tensor([*map(float, manifest.signatures.split())])
                self.file_signatures = values.view(-1, 2, WIDTH)
        elif is_marked(folder / self.layout.file_name(*self.sets[0])):
            raise ValueError(
                f"{folder} holds generated sets, and has lost the generated.json that describes them: "
                "copy it there, or write them again with `desenat corrupt`"
            )
        elif len(self.labels) == self.official_shapes:
            self.origin, self.classes = "official", self.official_classes
            self.published = True
        else:
            self.origin, self.classes = "unofficial", ()
        self.read = bind(self._read_set, folder, max_bytes)
        categories = max(len(self.classes or self.official_classes), int(self.labels.max()) + 1)

        def parts_of_first_set() -> CategoryParts:
            return find_category_parts(self.labels.numpy(), self.read(*self.sets[0])[1].numpy(), categories)

        self.task = self.task.given(self.category_parts or self.task.if_per_point(parts_of_first_set))
        self.task.check_parts(categories)

    @classmethod
    def generate(
        cls, dataset: PointDataset, *, seed: int = 0, num_points: int | None = None, viewpoint: bool = False
    ) -> Self:
        """The benchmark's corruptions of any dataset, without those that need meshes if it has none.

        Args:
            num_points: points that the corruptions start from. Default: `usual_points`, or all of fewer.
            viewpoint: add the `viewpoint` scan, which is reported beside the benchmark and enters no mean.
        """
        if not isinstance(dataset, PointDataset):
            raise TypeError(f"dataset must be a PointDataset, got {type(dataset).__name__}")
        if num_points is None:
            num_points = min(cls.usual_points, dataset.points.shape[1])
        self, dataset = cls.__new__(cls), cls.task.joined(dataset)
        self.sets = cls.set_names(meshes=dataset.meshes is not None)
        self.sets += [("viewpoint", severity) for severity in SEVERITIES if viewpoint]
        self.labels, self.classes = dataset.labels.cpu(), tuple(dataset.classes)
        self.files, self.file_signatures = dataset.files, dataset.file_signatures
        self.published, self.task = dataset.published, cls.task.given(dataset.category_parts)
        self.preparation = dataset.preparation
        self.read = bind(cls._generate_set, dataset, seed, num_points)
        # Refuses unusable clouds and arguments now.
        self.load(*CLEAN)
        # Ours draw from `draws` alone.
        for name in () if cls.__module__.startswith(str(__package__)) else self.sets[1 :: len(SEVERITIES)]:
            if not torch.equal(*(cls.corrupted(dataset.select([0]), seed, num_points, *name) for _ in "12")):
                raise ValueError(
                    f"{name[0]} differs between equal calls: take every random number from draws"
                )
        self.origin, self.seed = "generated", int(seed)
        self.generator = cls.generator_version(dataset, num_points)
        return self

    @property
    def has_sizes(self) -> bool:
        """Whether the last channel holds each scan's radius."""
        return bool(self.preparation and self.preparation.size)

    @property
    def category_parts(self) -> CategoryParts | None:
        """The parts that each class has, in a benchmark of parts."""
        return self.task.category_parts

    def load(self, corruption: str, severity: int) -> Tensor:
        """One of `sets`, as `(S, N, 3+F)` float32. None is kept in memory."""
        return self.load_with_parts(corruption, severity)[0]

    def load_with_parts(self, corruption: str, severity: int) -> tuple[Tensor, Tensor | None]:
        """A set's points and, in a benchmark of parts, their `(S, N)` parts, with -1 where none is scored."""
        if (corruption, severity) not in self.sets:
            raise ValueError(f"{self!r} has no set {corruption!r} at severity {severity!r}")
        return self.read(corruption, severity)

    def select(self, rows: list[int]) -> Self:
        """The sets of these shapes alone."""
        chosen, known = copy(self), self.file_signatures
        chosen.labels, chosen.files = self.labels[rows], self.files and [self.files[row] for row in rows]
        chosen.file_signatures = None if known is None else known[rows]
        chosen.read = lambda *name: tuple(None if each is None else each[rows] for each in self.read(*name))
        return chosen

    def renumbered(self, classes: Sequence[str]) -> Self:
        """The sets for a model with these `classes`, which are matched by name."""
        other, numbers = copy(self), class_numbers(self.classes, classes, self.labels)
        other.labels, other.classes = numbers[self.labels], tuple(classes)
        other.task = self.task.renumbered(numbers)
        return other

    @classmethod
    def set_names(cls, *, meshes: bool = True) -> list[SetName]:
        """The clean set and the corrupted ones; without `meshes`, only those that need none."""
        names = [name for name, each in cls.corruptions.items() if meshes or not each.needs_meshes]
        return [CLEAN, *((name, severity) for name in names for severity in SEVERITIES)]

    @classmethod
    def generator_version(cls, dataset: PointDataset, num_points: int) -> int:
        """Sets of different versions are not comparable. Override it when you change your own corruptions."""
        return generator_version(dataset.points if cls.random_subset else dataset.points[:, :num_points])

    @classmethod
    def definition(cls) -> Definition:
        return Definition(
            title=cls.title,
            task=cls.task.name,
            corruptions={name: each.description for name, each in cls.corruptions.items()},
            appending=[name for name, each in cls.corruptions.items() if each.appends],
            groups={group: list(members) for group, members in cls.groups.items()},
            baseline_name=cls.baseline_name,
            baseline=dict(cls.baseline),
            official_shapes=cls.official_shapes,
            training_rule=cls.training_rule,
        )

    @classmethod
    def check_exists(cls, folder: Path, otherwise: str) -> None:
        if not folder.is_dir():
            source = f"Download {cls.title} from {cls.download}" if cls.download else f"Get {cls.title}"
            raise FileNotFoundError(
                f"{folder} is not a folder. {source} and unpack it there, or {otherwise}."
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.sets)} {self.origin} sets of {len(self.labels):,} shapes>"

    def _check_files(self, folder: Path, partial: bool, max_bytes: int) -> None:
        """Set `sets` and `labels`, reading one file at a time."""
        paths = {name: folder / self.layout.file_name(*name) for name in self.set_names()}
        self.sets = [name for name, path in paths.items() if path.exists()]
        if not self.sets:
            example = list(paths.values())[1].name
            raise FileNotFoundError(f"{folder} holds no files of {self.name}, such as {example}")
        first, *others = (paths[name] for name in self.sets)
        self.labels = torch.from_numpy(self.layout.read(first, max_bytes)[1])
        for path in others:
            if not torch.equal(torch.from_numpy(self.layout.read(path, max_bytes)[1]), self.labels):
                raise ValueError(f"{path} has other labels than {first.name}")
        # A folder that was made from data without meshes has none of the sets that need them.
        needed = self.set_names(meshes=not set(self.sets) <= set(self.set_names(meshes=False)))
        missing = [paths[name].name for name in needed[self.clean_is_optional :] if name not in self.sets]
        if missing and not partial:
            raise FileNotFoundError(
                f"{folder} lacks {', '.join(missing)}. To score the other files in a report marked partial, "
                "pass partial=True (--partial)."
            )
        if self.sets == [CLEAN]:
            raise FileNotFoundError(f"{folder} holds a clean set and no corrupted one")

    @classmethod
    def _read_set(cls, folder: Path, max_bytes: int, *name: Any) -> tuple[Tensor, Tensor | None]:
        points, _, parts = cls.read_file(folder / cls.layout.file_name(*name), max_bytes)
        points = points.astype("float32", copy=False)
        return torch.from_numpy(points), None if parts is None else torch.from_numpy(parts)

    @classmethod
    def read_file(cls, path: Path, max_bytes: int = MAX_BYTES) -> tuple[Any, ...]:
        """One set's points, labels and parts, as stored."""
        arrays = cls.layout.read(path, max_bytes)
        return *arrays, cls.task.if_per_point(lambda: cls.layout.read_parts(path, max_bytes))

    @classmethod
    def _generate_set(cls, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        return cls.task.split(cls.corrupted(*arguments))

    @classmethod
    def corrupted(
        cls, dataset: PointDataset, seed: int, num_points: int, corruption: str, severity: int
    ) -> Tensor:
        """One generated set, with any parts as its last channel."""
        is_view = corruption == "viewpoint"
        found = VIEWPOINT if is_view else {"clean": _UNCHANGED, **FAULTS, **cls.corruptions}[corruption]
        points = generate_set(
            dataset.points,
            found,
            corruption if is_view else f"{cls.name}/{corruption}",
            severity,
            seed=seed,
            num_points=num_points,
            random_subset=is_view or cls.random_subset,
            meshes=dataset.meshes,
        )
        if found.appends:
            cls.task.unscore(points[:, num_points:])
        if (is_view or found.thins) and dataset.padding is not None:
            # These pad again what is left of a padded scan.
            repeats = ~first_copies(points)
            points[..., -1][repeats & dataset.padding.any(1)[:, None]] = UNLABELLED
        return points
