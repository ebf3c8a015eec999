import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from desenat_aug.sampling import Sampler
from desenat_integrations.augmentations import PointWOLF, RSMix, WOLFMix


def seeded():
    return torch.Generator().manual_seed(3)


def literal_wolf(cloud, anchors, rotations, scales, shifts, axes):
    bent = []
    for point in cloud:
        weights = [math.exp(-(np.linalg.norm((point - a) * axes) ** 2) / (2 * 0.5**2)) for a in anchors]
        moved = [
            (point - anchor) @ rotation * scale + shift + anchor
            for anchor, rotation, scale, shift in zip(anchors, rotations, scales, shifts, strict=True)
        ]
        bent.append(np.average(moved, axis=0, weights=weights))
    centred = bent - np.mean(bent, axis=0)
    return centred / np.linalg.norm(centred, axis=1).max()


def test_pointwolf_is_a_kernel_regression_of_local_transformations():
    points, wolf = torch.rand(6, 30, 5, dtype=torch.float64) - 0.5, PointWOLF()
    bent = wolf(points, generator=seeded())
    warp = wolf._draw(points[..., :3], Sampler(points, seeded()))
    for cloud, result, *parts in zip(points, bent, *warp, strict=True):
        anchors, angles, *rest = (part.numpy() for part in parts)
        rotations = Rotation.from_euler("XYZ", angles).as_matrix()
        expected = literal_wolf(cloud[:, :3].numpy(), anchors, rotations, *rest)
        np.testing.assert_allclose(result[:, :3], expected, atol=1e-9)
    assert torch.equal(bent[..., 3:], points[..., 3:])


def test_pointwolf_draws_from_the_published_ranges():
    xyz = torch.rand(1, 20, 3).expand(2000, -1, -1)
    warp = PointWOLF()._draw(xyz, Sampler(xyz, None))
    for values, still, limits in [
        (warp.angles.rad2deg(), 0, (-10, 10)),
        (warp.scales, 1, (1, 3)),
        (warp.shifts, 0, (-0.25, 0.25)),
    ]:
        assert (values.min(), values.max()) == pytest.approx(limits, rel=0.01)
        assert (values != still).any(-1).float().mean() == pytest.approx(0.5, abs=0.02)
    assert len(warp.axes.unique(dim=0)) == 7
    assert warp.axes.any(-1).all()
    assert len(warp.anchors[:, 0].unique(dim=0)) == 20
    assert torch.equal(warp.anchors[:, 1], xyz[0, torch.cdist(warp.anchors[:, 0], xyz[0]).argmax(1)])


def test_points_far_from_every_anchor_stay_finite():
    assert PointWOLF()(1000 * torch.rand(2, 100, 3)).isfinite().all()


def test_wolfmix_is_pointwolf_then_rsmix():
    points, targets, generator = torch.rand(8, 40, 3), torch.eye(8), seeded()
    expected = RSMix()(PointWOLF()(points, generator=generator), targets, generator=generator)
    torch.testing.assert_close(WOLFMix()(points, targets, generator=seeded()), expected, rtol=0, atol=0)
