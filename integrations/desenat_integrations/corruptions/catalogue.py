"""Which corruptions there are. Each has its function's name, which is its name in the benchmark's files."""

from collections.abc import Callable

import numpy as np

from desenat_integrations.corruptions import modelnet40_c, pointcloud_c, scans

SEVERITIES = (1, 2, 3, 4, 5)

_BENCHMARKS: dict[str, tuple[Callable[..., np.ndarray], ...]] = {
    "pointcloud_c": (
        pointcloud_c.scale,
        pointcloud_c.jitter,
        pointcloud_c.rotate,
        pointcloud_c.dropout_global,
        pointcloud_c.dropout_local,
        pointcloud_c.add_global,
        pointcloud_c.add_local,
    ),
    "modelnet40_c": (
        modelnet40_c.rotation,
        modelnet40_c.shear,
        modelnet40_c.distortion,
        modelnet40_c.distortion_rbf,
        modelnet40_c.distortion_rbf_inv,
        modelnet40_c.uniform,
        modelnet40_c.upsampling,
        modelnet40_c.gaussian,
        modelnet40_c.impulse,
        modelnet40_c.background,
        scans.occlusion,
        scans.lidar,
        modelnet40_c.density_inc,
        modelnet40_c.density,
        modelnet40_c.cutout,
    ),
}

CORRUPTIONS = {
    benchmark: tuple(procedure.__name__ for procedure in procedures)
    for benchmark, procedures in _BENCHMARKS.items()
}
NEEDS_MESHES = ("occlusion", "lidar")

PROCEDURES = {
    f"{benchmark}/{procedure.__name__}": procedure
    for benchmark, procedures in _BENCHMARKS.items()
    for procedure in procedures
} | {"viewpoint": scans.viewpoint}
