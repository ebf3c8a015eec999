"""The corruptions of PointCloud-C and ModelNet40-C, and the files in which those benchmarks come."""

from desenat_integrations.corruptions.catalogue import CORRUPTIONS, NEEDS_MESHES, SEVERITIES
from desenat_integrations.corruptions.generate import clean_points, corrupt
from desenat_integrations.corruptions.writing import Manifest, read_manifest, write_benchmark

__all__ = [
    "CORRUPTIONS",
    "NEEDS_MESHES",
    "SEVERITIES",
    "Manifest",
    "clean_points",
    "corrupt",
    "read_manifest",
    "write_benchmark",
]
