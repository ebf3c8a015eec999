"""ShapeNet-C, PointCloud-C's part segmentation (Ren et al., 2022)."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from desenat_integrations.benchmarks.base import Benchmark
from desenat_integrations.benchmarks.pointcloud_c import PointCloudC
from desenat_integrations.corruptions.steps import append_unlabelled
from desenat_integrations.data.parts import SHAPENET_CATEGORIES
from desenat_integrations.tasks import PARTS


class ShapeNetC(Benchmark):
    """ShapeNet-C: PointCloud-C's corruptions, scored by mIoU. See `Benchmark` for the arguments.

    Its baseline has no published figure for each corruption, so an mCE needs a baseline of your own.
    """

    name = "shapenet_c"
    title = "ShapeNet-C"
    task = PARTS
    corruptions: ClassVar = {
        name: replace(each, apply=partial(each.apply, append=append_unlabelled)) if each.appends else each
        for name, each in PointCloudC.corruptions.items()
    }
    usual_points = 2048
    training_rule = PointCloudC.training_rule
    download = PointCloudC.download
    official_shapes = 2874
    official_classes = SHAPENET_CATEGORIES
