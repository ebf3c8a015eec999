"""Generating each benchmark, beside a NumPy loop that applies the same procedures to one cloud at a time.

The loop is written as one would for speed: float32 where it can be, partitions rather than sorts, and the
interpolation system inverted once. `occlusion` and `lidar` are left out, as they start from meshes.
"""

from functools import cache, partial
from itertools import product
from math import comb

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from desenat_integrations.benchmarks import BENCHMARKS, PointCloudC, corrupt
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.data.synthetic import synthetic_shapes

NODES = np.array(list(product(np.linspace(-1, 1, 5), repeat=3)))
BINOMIALS = np.array([comb(4, i) for i in range(5)], np.float32)


def squared(points):
    return np.einsum("ij,ij->i", points, points)


def ball(points):
    points = points - points.mean(axis=0)
    return points / np.sqrt(squared(points).max())


def cube(points):
    low, high = points.min(axis=0), points.max(axis=0)
    return (points - (low + high) / 2) * (2 / (high - low).max())


def axis_rotations(degrees):
    (cx, cy, cz), (sx, sy, sz) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rx = [[1, 0, 0], [0, cx, -sx], [0, sx, cx]]
    ry = [[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]]
    rz = [[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]]
    return np.array([rx, ry, rz], np.float32)


class Loop:
    """Each corruption of one cloud `(1024, 3)` at severity k."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def between(self, low, high, *shape):
        return low + (high - low) * self.rng.random(shape, np.float32)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def signed(self, low, high, *shape):
        return np.copysign(self.between(low, high, *shape), self.between(-1, 1, *shape))

    def subset(self, total, count):
        return self.rng.choice(total, count, replace=False)

    def distances(self, p):
        return squared(p - p[self.rng.integers(len(p))])

    def clusters(self, count):
        clusters = self.rng.integers(1, 8)
        return self.rng.multinomial(count, np.full(clusters, 1 / clusters))

    def scale(self, p, k):
        return ball(p * self.between(1 / (1.5 + 0.1 * k), 1.5 + 0.1 * k, 3))

    def jitter(self, p, k):
        return p + 0.01 * k * self.normal(1024, 3)

    def rotate(self, p, k):
        rx, ry, rz = axis_rotations(self.between(-6 * k, 6 * k, 3))
        return p @ (rz @ ry @ rx)

    def dropout_global(self, p, k):
        return p[self.subset(1024, 896 - 128 * k)]

    def dropout_local(self, p, k):
        *sizes, last = self.clusters(100 * k)
        for size in sizes:
            p = p[self.distances(p).argpartition(size)[size:]]
        return p[self.distances(p).argsort()[last:][::-1]]

    def add_global(self, p, k):
        directions = self.normal(10 * k, 3)
        lengths = np.cbrt(self.between(0, 1, 10 * k)) / np.sqrt(squared(directions))
        return np.concatenate([p, directions * lengths[:, None]])

    def add_local(self, p, k):
        p, sizes = p[self.rng.permutation(1024)], self.clusters(100 * k)
        spread = self.between(0.075, 0.125, len(sizes), 1).repeat(sizes, axis=0)
        added = p[: len(sizes)].repeat(sizes, axis=0) + spread * self.normal(100 * k, 3)
        return np.concatenate([p, added / np.maximum(squared(added), 1)[:, None]])

    def rotation(self, p, k):
        middle = (2.5, 5, 7.5, 10, 15)[k - 1]
        rx, ry, rz = axis_rotations(self.signed(middle - 2.5, middle + 2.5, 3))
        return cube(p @ (rx @ ry @ rz))

    def shear(self, p, k):
        b, d, e, f = self.signed(0.05 * (k - 1), 0.05 * (k + 1), 4)
        return cube(p @ np.array([[1, 0, b], [d, 1, e], [f, 0, 1]], np.float32))

    def distortion(self, p, k):
        u, powers = (p.T[:, None] + 1) / 2, np.arange(5, dtype=np.float32)[:, None]
        x, y, z = BINOMIALS[:, None] * u**powers * (1 - u) ** (4 - powers)
        basis = ((x[:, None] * y).reshape(25, 1, -1) * z).reshape(125, -1)
        inside = (np.abs(p) <= 1).all(axis=1, keepdims=True)
        return cube(p + 2 * inside * (basis.T @ self.between(-0.1 * k, 0.1 * k, 125, 3)))

    def distortion_rbf(self, p, k, inverse=False):
        alpha, gamma = self.between(-np.pi, np.pi, 2, 125)
        shifts = np.stack(
            [np.cos(alpha) * np.sin(gamma), np.sin(alpha) * np.sin(gamma), np.cos(gamma)], axis=1
        )
        weights = (solver(inverse) @ (0.025 * k * shifts)).astype(np.float32)
        nodes = NODES.astype(np.float32)
        field = p @ (-2 * nodes.T)
        field += squared(p)[:, None]
        field += squared(nodes) + 0.25
        np.sqrt(field, out=field)
        if inverse:
            np.reciprocal(field, out=field)
        return cube(p + field @ weights[:125] + weights[125] + p @ weights[126:])

    def distortion_rbf_inv(self, p, k):
        return self.distortion_rbf(p, k, inverse=True)

    def uniform(self, p, k):
        return cube(p + self.between(-0.01 * k, 0.01 * k, 1024, 3))

    def upsampling(self, p, k):
        count = 1024 // (6 - k)
        return cube(np.concatenate([p, p[self.subset(1024, count)] + self.between(-0.05, 0.05, count, 3)]))

    def gaussian(self, p, k):
        return (p + 0.005 * (k + 1) * self.normal(1024, 3)).clip(-1, 1)

    def impulse(self, p, k):
        p, count = p.copy(), (34, 40, 51, 68, 102)[k - 1]
        p[self.subset(1024, count)] += np.copysign(np.float32(0.1), self.between(-1, 1, count, 3))
        return cube(p)

    def background(self, p, k):
        return cube(np.concatenate([p, self.between(-1, 1, (22, 25, 29, 34, 51)[k - 1], 3)]))

    def density_inc(self, p, k):
        patches = []
        for _ in range(k):
            patch, p = np.split(p[self.distances(p).argpartition(100)], [100])
            patches.append(patch)
        return np.concatenate([*patches, p[self.rng.integers(len(p), size=1024 - 100 * k)]])

    def density(self, p, k):
        for _ in range(k):
            p = np.delete(p, self.distances(p).argpartition(100)[self.subset(100, 75)], axis=0)
        return p

    def cutout(self, p, k):
        for _ in range((2, 3, 5, 7, 10)[k - 1]):
            p = np.delete(p, self.distances(p).argpartition(30)[:30], axis=0)
        return p


@cache
def solver(inverse):
    field = (cdist(NODES, NODES, "sqeuclidean") + 0.25) ** (-0.5 if inverse else 0.5)
    affine = np.column_stack([np.ones(125), NODES])
    return np.linalg.inv(np.block([[field, affine], [affine.T, np.zeros((4, 4))]]))[:, :125]


def by_loop(points, name, severity):
    benchmark, corruption = name.split("/")
    loop, clouds = Loop(), points.numpy()
    if benchmark == "pointcloud_c":
        clouds = clouds[:, :1024]
    else:
        clouds = clouds.take(
            loop.subset(clouds.shape[1], 2048 if corruption == "density_inc" else 1024), axis=1
        )
    return np.stack([getattr(loop, corruption)(cloud, severity) for cloud in clouds])


def generate(make, points, suite):
    names = [name for name, each in BENCHMARKS[suite].corruptions.items() if not each.needs_meshes]
    return [tuple(make(points, f"{suite}/{name}", k).shape) for name in names for k in SEVERITIES]


@pytest.fixture(scope="module")
def points():
    """As many shapes as the benchmarks have."""
    return synthetic_shapes(PointCloudC.official_shapes, num_points=2048).points


@pytest.mark.long
@pytest.mark.parametrize(("suite", "rounds"), [("pointcloud_c", 3), ("modelnet40_c", 1)])
def test_generation(compare, points, suite, rounds):
    assert generate(by_loop, points[:2], suite) == generate(corrupt, points[:2], suite)
    ours, peer = (partial(generate, make, points, suite) for make in (corrupt, by_loop))
    case = f"Generating {suite}, {len(points):,} shapes"
    compare(case, ours, {"a NumPy loop": peer}, rounds=rounds, warm_up=False)
