"""The settings whose defaults depend on the data: the up axis, the size as an input, and the epochs."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from desenat_integrations.data.preparation import Prepared
from desenat_integrations.data.selection import sample_scans, select
from desenat_integrations.models import MODELS
from desenat_integrations.options.reading import Reading
from desenat_integrations.runs import Settings
from desenat_integrations.tasks import find_task

# Work grows with the root of the number of shapes: 64 epochs for 1,500, and 25 for 10,000.
_EPOCHS_OF_ONE_SHAPE, _FEWEST_EPOCHS, _MOST_EPOCHS = 2500, 10, 120
# Fine-tuning takes this share of the epochs and of the learning rate.
_FINE_TUNING = 0.3
# Scans were scaled to one size if four fifths of them differ by less than this factor.
_ALIKE = 1.05


def fitted_to_data(settings: Settings) -> dict[str, Any]:
    """The values that the data decides. Data that cannot be read decides none, and is refused later."""
    can_take_size = settings.model in MODELS and find_task(settings.task).takes_size
    if settings.size and not can_take_size:
        raise ValueError(
            f"only the built-in classifiers take a size, and {settings.model} does not: "
            "give --no-size, to any baseline too"
        )
    wants_size = settings.size is None and can_take_size and settings.normalize is not False
    is_auto = settings.given.get("preset", "auto") == "auto"
    fitted: dict[str, Any] = {}
    if is_auto and settings.init and "lr" not in settings.given:
        fitted["lr"] = _FINE_TUNING * settings.lr
    with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
        selection = select(settings.data, settings.split, Reading.of(settings))
        fitted |= {"up": selection.reading.up, "conventions": selection.reading.conventions}
        if is_auto and "epochs" not in settings.given:
            epochs = min(max(_EPOCHS_OF_ONE_SHAPE / len(selection.rows) ** 0.5, _FEWEST_EPOCHS), _MOST_EPOCHS)
            fitted["epochs"] = round(epochs * (_FINE_TUNING if settings.init else 1))
        if wants_size and not selection.source.published:
            fitted["size"] = _have_real_units(sample_scans(selection.source, selection.reading))
    return fitted


def _have_real_units(scans: list[Prepared]) -> bool:
    """Not if all were fitted to one ball or one box."""
    measures = []
    for scan in scans:
        xyz = (scan.points[scan.kept] if scan.shape.faces is None else scan.shape.points)[:, :3].astype(float)
        sides, centres = np.ptp(xyz, axis=0), (0, xyz.mean(0), (xyz.min(0) + xyz.max(0)) / 2)
        radii = [np.linalg.norm(xyz - centre, axis=1).max() for centre in centres]
        # Far from the origin, as in a survey, all distances from it are alike.
        radii[0] = radii[0] if radii[0] < 2 * radii[1] else radii[1]
        measures.append([sides.max(), np.linalg.norm(sides), *radii])
    low, high = np.quantile(measures or [[1.0]], [0.1, 0.9], axis=0)
    return bool((high > _ALIKE * low).all())
