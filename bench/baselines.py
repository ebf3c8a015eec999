"""What the three modules replace: the paper's equations as printed, and what a careful user would write."""

import torch
from torch.nn.functional import cross_entropy, nll_loss


def literal_distillation(clean, adv, *, graph="paper", temperature=1, detach_clean=False):
    """Eq. 9–11, with their C×C matrices, for each row."""
    p, q = (clean / temperature).softmax(1), (adv / temperature).softmax(1)
    if detach_clean:
        p = p.detach()
    clean_graph = p[:, :, None] * p[:, None, :]
    adv_graph = (p if graph == "paper" else q)[:, :, None] * q[:, None, :]
    entropy = -(clean_graph * adv_graph.log()).sum((1, 2))
    return entropy if temperature == 1 else temperature**2 * entropy


def literal_loss(clean, adv, target, *, alpha=1.0, **settings):
    """Eq. 12–13."""
    both = cross_entropy(clean, target) + cross_entropy(adv, target)
    return alpha * literal_distillation(clean, adv, **settings).mean() + (2 - alpha) * both


def closed_form_loss(clean, adv, target, alpha=1.0):
    """The same in O(C), with no checks and no options."""
    log_p, log_q = clean.log_softmax(1, dtype=torch.float32), adv.log_softmax(1, dtype=torch.float32)
    distillation = -(log_p.exp() * (log_p + log_q)).sum(1).mean()
    return alpha * distillation + (2 - alpha) * (nll_loss(log_p, target) + nll_loss(log_q, target))


def batched_view(points, scores, size):
    """Algorithm 1 with a batched sort, gather and matrix product, and the paper's random shear and noise."""
    batch, device = len(points), points.device
    b, d, e, f = torch.empty(4, batch, device=device).uniform_(-0.25, 0.25)
    one, zero = torch.ones_like(b), torch.zeros_like(b)
    matrix = torch.stack([one, zero, b, zero, one, d, f, e, one], dim=1).view(batch, 3, 3)
    noise = 0.03 * torch.rand(batch, 1, 1, device=device) * torch.randn(batch, size, 3, device=device)
    kept = scores.argsort(dim=1, stable=True)[:, :size].sort(dim=1).values
    return noise.baddbmm(points.gather(1, kept[..., None].expand(-1, -1, 3)), matrix)
