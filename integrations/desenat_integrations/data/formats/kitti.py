"""Raw float32 scans, as KITTI and nuScenes store them."""

import warnings
from pathlib import Path

import numpy as np

from desenat_integrations.data.columns import XYZ
from desenat_integrations.data.formats.records import Table


def read_kitti(path: Path, max_bytes: int) -> Table:
    names = [*XYZ, "intensity", *["ring"] * path.name.lower().endswith(".pcd.bin")]
    layout = f"float32 {', '.join(names)}"
    if path.stat().st_size % (4 * len(names)):
        raise ValueError(f"it is cut short, or is not {layout}: its size is no multiple of {4 * len(names)}")
    values = np.fromfile(path, "<f4").reshape(-1, len(names))
    # With no header, this is the only sign of another layout.
    if (values[:, 3] < 0).any():
        warnings.warn(f"{path} has negative intensities, so it may not be {layout}", stacklevel=2)
    return Table(dict(zip(names, values.T, strict=True)))
