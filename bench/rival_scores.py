"""Other ways to score points. Each maps `(model, points, labels)` to `(B, N)`, in batches if it can."""

import numpy as np
import shap
import torch
from captum.attr import ShapleyValueSampling
from scipy.cluster.hierarchy import linkage
from scipy.ndimage import uniform_filter

from desenat_aug.attribution.regions import region_sums, split_regions

REGIONS, BATCH = 32, 64


def random_points(model, points, labels):
    return torch.rand(points.shape[:2])


def random_regions(model, points, labels):
    return torch.rand(len(points), REGIONS).gather(1, split_regions(points, REGIONS))


def gradient_by_point(model, points, labels):
    """The length of the true logit's gradient."""
    points = points.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(model(points).gather(1, labels[:, None]).sum(), points)
    return gradient.norm(dim=2)


def gradient_by_region(model, points, labels):
    regions = split_regions(points, REGIONS)
    return region_sums(gradient_by_point(model, points, labels), regions, REGIONS).gather(1, regions)


@torch.no_grad()
def captum_sampling(model, points, labels, permutations):
    """The game of `shapley_values`. All clouds share a permutation, so their coalitions share a call."""
    regions, classes = split_regions(points, REGIONS), model(points[:1]).shape[1]

    def worth(switches):
        present = switches.gather(1, regions) > 0
        if not present.any():
            return torch.full((len(points),), 1 / classes)
        logits = model(points[present].view(len(points), -1, points.shape[2]))
        return logits.softmax(1).gather(1, labels[:, None])[:, 0]

    values = ShapleyValueSampling(worth).attribute(torch.ones(len(points), REGIONS), n_samples=permutations)
    return values.gather(1, regions)


@torch.no_grad()
def shap_blur(model, points, labels, tuned):
    """1,000 evaluations of a cloud as an N×3 image whose hidden pixels are blurred, with logit payoffs.

    The paper's code leaves shap's batch size alone and explains every class. `tuned` does neither.
    """
    images = points[..., None].numpy()
    masker = shap.maskers.Image(images[0])
    masker.fixed_background = False
    explainer = shap.PartitionExplainer(lambda batch: model(torch.from_numpy(batch[..., 0])).numpy(), masker)

    def explain(image, label):
        # The box filter of shap's "blur(128,128)", without OpenCV.
        masker.mask_value = uniform_filter(image, (128, 128, 1), mode="mirror").ravel()
        options = {"batch_size": BATCH, "outputs": [label]} if tuned else {}
        values = explainer(image[None], max_evals=1000, silent=True, **options).values
        return values[0, :, :, 0, 0 if tuned else label].mean(1)

    return torch.from_numpy(np.stack(list(map(explain, images, labels.tolist())))).float()


@torch.no_grad()
def shap_clusters(model, points, labels, evaluations):
    """The same explainer set up for points: a tree of spatial clusters, and present points repeated."""
    size, classes = points.shape[1], model(points[:1]).shape[1]

    def explain(cloud, label):
        def worth(switches):
            rows = np.stack([np.resize(np.flatnonzero(present), size) for present in switches])
            chances = model(cloud[torch.from_numpy(rows)]).softmax(1)[:, label].numpy()
            return np.where(switches.any(1), chances, 1 / classes)

        masker = shap.maskers.Partition(np.zeros((1, size)), clustering=linkage(cloud[:, :3], "ward"))
        explainer = shap.PartitionExplainer(worth, masker)
        return explainer(np.ones((1, size)), max_evals=evaluations, batch_size=BATCH, silent=True).values[0]

    return torch.from_numpy(np.stack(list(map(explain, points, labels.tolist())))).float()
