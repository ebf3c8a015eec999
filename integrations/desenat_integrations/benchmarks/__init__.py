"""The benchmarks, each one class."""

from desenat_integrations.benchmarks.base import Benchmark
from desenat_integrations.benchmarks.layout import CLEAN, Layout, SetName
from desenat_integrations.benchmarks.modelnet40_c import ModelNet40C
from desenat_integrations.benchmarks.pointcloud_c import PointCloudC, ShapeNetC
from desenat_integrations.benchmarks.registry import BENCHMARKS, corrupt, find_benchmark
from desenat_integrations.benchmarks.writing import write_benchmark
from desenat_integrations.corruptions import Corruption

__all__ = [
    "BENCHMARKS",
    "CLEAN",
    "Benchmark",
    "Corruption",
    "Layout",
    "ModelNet40C",
    "PointCloudC",
    "SetName",
    "ShapeNetC",
    "corrupt",
    "find_benchmark",
    "write_benchmark",
]
