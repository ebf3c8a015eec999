"""ModelNet40-C (Sun et al., 2022)."""

import io
from pathlib import Path
from typing import ClassVar

import numpy as np

from desenat_integrations.benchmarks.base import Benchmark
from desenat_integrations.benchmarks.layout import CLEAN, MARK, MAX_BYTES, Layout
from desenat_integrations.corruptions import Corruption, scans
from desenat_integrations.corruptions import modelnet40_c as apply
from desenat_integrations.data.published import MODELNET40, MODELNET40_TEST_SHAPES
from desenat_integrations.data.stored import as_labels, check_clouds, read_npy, reading

_LABELS = "label.npy"
_VIEW = "A severity is a direction of view."


class NpyLayout(Layout):
    """`data_original.npy` and `data_<corruption>_<1..5>.npy`, with one file of labels."""

    def file_name(self, corruption: str, severity: int) -> str:
        return "data_original.npy" if (corruption, severity) == CLEAN else f"data_{corruption}_{severity}.npy"

    def read(self, path: Path, max_bytes: int = MAX_BYTES) -> tuple[np.ndarray, np.ndarray]:
        with reading(path.with_name(_LABELS)):
            labels = read_npy(path.with_name(_LABELS), max_bytes)
            labels = as_labels(labels, len(labels))
        with reading(path):
            points = read_npy(path, max_bytes)
            check_clouds(points)
            if len(points) != len(labels):
                raise ValueError(f"it has {len(points)} shapes, but {_LABELS} has {len(labels)} labels")
        return points, labels

    def encode(self, points: np.ndarray, labels: np.ndarray, parts: np.ndarray | None = None) -> bytes:
        return _npy(points)

    def shared_files(self, labels: np.ndarray) -> dict[str, bytes]:
        return {_LABELS: _npy(labels[:, None].astype(np.uint8 if labels.max() < 256 else np.int64))}


def _npy(array: np.ndarray) -> bytes:
    content = io.BytesIO()
    np.save(content, array)
    # As a comment in the header's padding, which readers pass over.
    mark = f"#{MARK}".encode()
    return content.getvalue().replace(b"}" + b" " * len(mark), b"}" + mark, 1)


class ModelNet40C(Benchmark):
    """ModelNet40-C: 15 corruptions at 5 severities. See `Benchmark` for the arguments.

    A folder made without meshes has no `occlusion` or `lidar` file. It is accepted without `partial=True`,
    and its report is marked partial. The clean set enters none of the figures, and may be absent.
    """

    name = "modelnet40_c"
    title = "ModelNet40-C"
    corruptions: ClassVar = {
        "rotation": Corruption(apply.rotation, "The shape is rotated about each axis, by up to 17.5°."),
        "shear": Corruption(apply.shear, "The shape is sheared sideways."),
        "distortion": Corruption(apply.distortion, "A free-form lattice bends the shape."),
        "distortion_rbf": Corruption(apply.distortion_rbf, "A multiquadric field warps the shape."),
        "distortion_rbf_inv": Corruption(apply.distortion_rbf_inv, "An inverse multiquadric field warps it."),
        "uniform": Corruption(apply.uniform, "Every point moves by uniform noise."),
        "upsampling": Corruption(apply.upsampling, "Noisy copies of points are added.", appends=True),
        "gaussian": Corruption(apply.gaussian, "Every point moves by Gaussian noise."),
        "impulse": Corruption(apply.impulse, "A few points jump off the surface."),
        "background": Corruption(apply.background, "Stray points fill the bounding cube.", appends=True),
        "occlusion": Corruption(scans.occlusion, f"A depth camera's scan. {_VIEW}", needs_meshes=True),
        "lidar": Corruption(scans.lidar, f"A LiDAR's scan lines. {_VIEW}", needs_meshes=True),
        "density_inc": Corruption(apply.density_inc, "Some patches become denser.", oversample=2),
        "density": Corruption(apply.density, "Some patches lose three points in four.", thins=True),
        "cutout": Corruption(apply.cutout, "Up to ten small holes are cut out of the shape."),
    }
    groups: ClassVar = {
        "transformation": ("rotation", "shear", "distortion", "distortion_rbf", "distortion_rbf_inv"),
        "noise": ("uniform", "upsampling", "gaussian", "impulse", "background"),
        "density": ("occlusion", "lidar", "density_inc", "density", "cutout"),
    }
    random_subset = True
    layout = NpyLayout()
    clean_is_optional = True
    download = "https://zenodo.org/record/6017834"
    official_shapes = MODELNET40_TEST_SHAPES
    official_classes = MODELNET40
