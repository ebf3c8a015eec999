"""PointCloud-C, once called ModelNet-C, and its part segmentation, ShapeNet-C (Ren et al., ICML 2022)."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from desenat_integrations.benchmarks.base import Benchmark
from desenat_integrations.corruptions import Corruption
from desenat_integrations.corruptions import pointcloud_c as apply
from desenat_integrations.corruptions.steps import append_unlabelled
from desenat_integrations.data.parts import SHAPENET_CATEGORIES
from desenat_integrations.data.published import MODELNET40, MODELNET40_TEST_SHAPES
from desenat_integrations.tasks import PARTS


class PointCloudC(Benchmark):
    """PointCloud-C (ModelNet-C): 7 corruptions at 5 severities. See `Benchmark` for the arguments."""

    name = "pointcloud_c"
    title = "PointCloud-C"
    corruptions: ClassVar = {
        "scale": Corruption(apply.scale, "Each axis is stretched or squeezed by its own factor."),
        "jitter": Corruption(apply.jitter, "Every point moves by Gaussian noise."),
        "rotate": Corruption(apply.rotate, "The shape is rotated about each axis, by up to 30°."),
        "dropout_global": Corruption(apply.dropout_global, "Points are dropped at random.", thins=True),
        "dropout_local": Corruption(apply.dropout_local, "Up to seven holes are cut out of the shape."),
        "add_global": Corruption(apply.add_global, "Stray points fill the unit ball.", appends=True),
        "add_local": Corruption(apply.add_local, "Clusters of noise grow on the surface.", appends=True),
    }
    baseline_name = "DGCNN"
    baseline: ClassVar = {
        "clean": 0.926,
        "scale": 0.906,
        "jitter": 0.684,
        "rotate": 0.785,
        "dropout_global": 0.752,
        "dropout_local": 0.793,
        "add_global": 0.705,
        "add_local": 0.725,
    }
    training_rule = (
        "PointCloud-C forbids training on its corruptions or on anything like them, "
        "apart from the usual scaling and shifting."
    )
    download = "https://pointcloud-c.github.io/download.html"
    official_shapes = MODELNET40_TEST_SHAPES
    official_classes = MODELNET40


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
