"""A user's own benchmark, whole."""

from typing import ClassVar

from desenat_integrations.benchmarks import Benchmark, Corruption


def flatten(clouds, severity, draws):
    clouds[..., 1] *= 1 - severity / 5
    return clouds


def drift(clouds, severity, draws):
    clouds[..., :3] += draws.normal(0.1 * severity, 1, 3)
    return clouds


class Warehouse(Benchmark):
    name = "warehouse"
    title = "Warehouse <C>"
    corruptions: ClassVar = {
        "flatten": Corruption(flatten, "The shape is pressed towards the floor."),
        "drift": Corruption(drift, "The whole shape is off centre."),
    }
    groups: ClassVar = {"handling": ["flatten"]}
    baseline_name = "Last year's model"
    baseline: ClassVar = {"clean": 0.9, "flatten": 0.5, "drift": 0.75}
    training_rule = "Train on undamaged shapes only."
