"""Why a scan got its class: a picture and a PLY of its Shapley values."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from desenat_integrations._support.files import write_bytes
from desenat_integrations.inference import Device, predictor
from desenat_integrations.report.clouds import draw_explanation
from desenat_integrations.report.figures import drawable, save_figure
from desenat_integrations.tasks import CLASSIFICATION
from desenat_integrations.workflows.predicting import Trained

_MARK = "explained by desenat"
_PROPERTIES = ["double x", "double y", "double z", "uchar red", "uchar green", "uchar blue", "float shapley"]


def write_explanation(
    trained: Trained, file: Path, ply: Path, batch_size: int | None, device: Device
) -> None:
    """Write `ply` and a PNG beside it, of what speaks for the likeliest class and what against it."""
    scan = trained.preparation.load(file)
    with predictor(trained.model, CLASSIFICATION, batch_size, device) as run:
        shares = CLASSIFICATION.probabilities(run.first_logits(scan.cloud[None], len(trained.classes)))[0]
        answer, *others = shares.argsort(descending=True, stable=True).tolist()
        values = run.explain(scan.cloud, answer, others)
    # On the scale of the whole scan, the values add up to about the log-odds less those of a guess.
    values *= len(values) / len(scan.kept)

    figure = Figure(figsize=(7, 4), layout="constrained")
    dots = draw_explanation(figure, torch.cat([scan.cloud[:, :3], values[:, None]], 1).numpy())
    name = drawable(figure, trained.classes, "Class")[trained.classes[answer]]
    figure.suptitle(f"{name}, with probability {shares[answer]:.2f}", parse_math=False)
    bar = figure.colorbar(dots, ax=figure.axes, location="bottom", shrink=0.5, label="Shapley value")
    bar.set_ticks([*dots.get_clim()], labels=["against", "for"])
    save_figure(ply.with_suffix(".png"), figure, _MARK, dpi=150)

    # The model saw a sample, so each point takes the nearest sampled one's value. Dropped points get 0.
    xyz, everywhere = scan.points[:, :3], np.zeros(len(scan.points))
    everywhere[scan.kept] = values.numpy()[KDTree(xyz[scan.rows]).query(xyz[scan.kept])[1]]
    header = ["ply", "format binary_little_endian 1.0", f"comment {_MARK}", f"element vertex {len(xyz)}"]
    header += [*(f"property {each}" for each in _PROPERTIES), "end_header", ""]
    columns = [*xyz.T, *dots.to_rgba(everywhere, bytes=True).T[:3], everywhere]
    vertices = np.rec.fromarrays(columns, formats="<f8,<f8,<f8,u1,u1,u1,<f4")
    write_bytes(ply, "\n".join(header).encode() + vertices.tobytes())
