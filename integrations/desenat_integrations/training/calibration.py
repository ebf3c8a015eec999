"""Temperature scaling (Guo et al., 2017), so that a classifier's probabilities can be taken as such."""

import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_integrations.inference import predictor
from desenat_integrations.runs.shapes import Shapes
from desenat_integrations.tasks import CLASSIFICATION
from desenat_integrations.training.methods import Method

_SHAPES, _FEWEST_HELD_OUT, _BATCH = 768, 50, 32


@torch.no_grad()
def calibrate(method: Method, shapes: Shapes, validation: tuple[Shapes, Tensor] | None) -> float:
    """The temperature for the validation shapes or, without enough, for training shapes made unfamiliar."""
    is_held_out = validation is not None and len(validation[1]) >= _FEWEST_HELD_OUT
    shapes, rows = validation if validation and is_held_out else (shapes, torch.arange(len(shapes)))
    rows, device, logits = rows[torch.randperm(len(rows), device="cpu")[:_SHAPES]], method.job.device, []
    with predictor(method.model, CLASSIFICATION, None, device, False) as run:
        for batch in rows.split(min(_BATCH, method.job.batch_shape[0])):
            points = shapes[batch][0].to(device)
            logits.append(
                run.logits(points if is_held_out else method.unfamiliar(points), None).float().cpu()
            )
    answered = torch.cat(logits).isfinite().all(1)
    return (
        best_temperature(torch.cat(logits)[answered], shapes.labels[rows][answered])
        if answered.any()
        else 1.0
    )


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The temperature from 1/4 to 4 with the least cross-entropy."""
    # As in Platt's scaling: n right answers do not show that the next is certain.
    doubt = 1 / (len(labels) + 2)
    temperatures = torch.logspace(-2, 2, 81, base=2).tolist()
    return min(temperatures, key=lambda each: F.cross_entropy(logits / each, labels, label_smoothing=doubt))
