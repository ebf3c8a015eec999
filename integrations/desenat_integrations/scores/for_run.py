"""Shapes that a run's model can score."""

from desenat_integrations._files import PathLike
from desenat_integrations.data import PointDataset
from desenat_integrations.runs import Run


def shapes_for(run: Run, split: str | None, data: PathLike | None) -> PointDataset:
    """`run.load_data`, refusing other channels or classes, for which scores would mean nothing."""
    shapes, source = run.load_data(split, data), data or run.settings.data
    if (channels := shapes.points.shape[2]) != run.channels:
        raise ValueError(
            f"the points in {source} have {channels} channels, but {run.path} takes {run.channels}"
        )
    # Data without names numbers its classes, and then only their count can be compared.
    numbered = list(map(str, range(len(run.classes))))
    if len(shapes.classes) != len(numbered) or (
        shapes.classes != run.classes and numbered not in (shapes.classes, run.classes)
    ):
        raise ValueError(f"{source} has other classes than the {len(run.classes)} that {run.path} knows")
    return shapes
