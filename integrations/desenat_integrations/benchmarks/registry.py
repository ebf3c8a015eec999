"""From a name to a benchmark or a corruption."""

from collections.abc import Sequence
from numbers import Integral

from torch import Tensor

from desenat_integrations._support.names import check_name, import_object
from desenat_integrations.benchmarks.base import VIEWPOINT, Benchmark
from desenat_integrations.benchmarks.modelnet40_c import ModelNet40C
from desenat_integrations.benchmarks.pointcloud_c import PointCloudC, ShapeNetC
from desenat_integrations.corruptions.generate import SEVERITIES, generate_set
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
from desenat_integrations.data import Mesh

# Those that any classifier can take.
BENCHMARKS: dict[str, type[Benchmark]] = {kind.name: kind for kind in (PointCloudC, ModelNet40C)}
ALL_BENCHMARKS = BENCHMARKS | {ShapeNetC.name: ShapeNetC}
# Each corruption, and whether it starts from a random subset.
CORRUPTIONS = {
    f"{kind.name}/{name}": (corruption, kind.random_subset)
    for kind in BENCHMARKS.values()
    for name, corruption in kind.corruptions.items()
} | {"viewpoint": (VIEWPOINT, True)}


def find_benchmark(name: str) -> type[Benchmark]:
    """One of ours by name, or `"package.module:Name"` of a subclass of `Benchmark`."""
    if not (isinstance(name, str) and ":" in name):
        check_name("benchmark", name, ALL_BENCHMARKS)
        return ALL_BENCHMARKS[name]
    kind = import_object("benchmark", name)
    if not (isinstance(kind, type) and issubclass(kind, Benchmark) and hasattr(kind, "corruptions")):
        raise ValueError(f"{name} must be a subclass of Benchmark that has corruptions, got {kind!r}")
    if ALL_BENCHMARKS.get(kind.name, kind) is not kind:
        raise ValueError(f"{name} is named {kind.name!r}, as one of our own benchmarks is: rename it")
    return kind


def corrupt(
    points: Tensor,
    corruption: str,
    severity: int,
    *,
    seed: int = 0,
    num_points: int = OFFICIAL_POINTS,
    meshes: Sequence[Mesh] | None = None,
) -> Tensor:
    """Corrupt each cloud as PointCloud-C or ModelNet40-C does.

    A shape's result depends on the arguments and its position in the batch, never on the other shapes.

    Args:
        points: `(B, N, 3+F)`, in the unit ball. Other channels are carried along unchanged, and an added
            point copies those of its nearest source point.
        corruption: `"pointcloud_c/<name>"` or `"modelnet40_c/<name>"`, or `"viewpoint"`.
        severity: 1 to 5.
        seed: Fixes every draw. Torch's generator is neither read nor advanced.
        num_points: How many of the N points to start from: the first for PointCloud-C, a random subset for
            ModelNet40-C. The benchmarks' counts of added and removed points scale with it.
        meshes: One mesh a cloud, as in `PointDataset.meshes`. Only `occlusion` and `lidar` need them.

    Returns:
        `(B, M, 3+F)` with the device and dtype of `points`, without gradients. M depends on the corruption.

    Example:
        >>> import torch
        >>> corrupt(torch.rand(2, 1024, 3) - 0.5, "pointcloud_c/dropout_local", severity=3).shape
        torch.Size([2, 724, 3])
    """
    check_name("corruption", corruption, CORRUPTIONS)
    if isinstance(severity, bool) or not isinstance(severity, Integral) or severity not in SEVERITIES:
        raise ValueError(f"severity must be an integer from 1 to 5, got {severity!r}")
    found, random_subset = CORRUPTIONS[corruption]
    return generate_set(
        points,
        found,
        corruption,
        int(severity),
        seed=seed,
        num_points=num_points,
        random_subset=random_subset,
        meshes=meshes,
    )
