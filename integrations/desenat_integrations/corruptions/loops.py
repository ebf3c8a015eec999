"""The corruptions' loops that NumPy has no quick form of, in numba.

Clouds are contiguous `(B, N, 3+F)` arrays, and only xyz moves. The loops are serial and release the GIL, so a
thread pool can share out the blocks. They first copy xyz into rows, which vectorise.
"""

import numpy as np

from desenat_kernels.simd import cached_jit

# Above the bits of every finite float32, which as integers sort as the floats do.
_GONE = 0x7F800000


@cached_jit
def first_copies(clouds: np.ndarray) -> np.ndarray:
    """`(B, N)` bools: whether no earlier point has the same xyz. By a hash table with linear probing."""
    total = clouds.shape[1]
    first = np.ones((len(clouds), total), np.bool_)
    bits = int(np.log2(total)) + 4
    table = np.empty(1 << bits, np.int32)
    for b in range(len(clouds)):
        cloud = clouds[b]
        table[:] = -1
        for i in range(total):
            x, y, z = cloud[i, 0], cloud[i, 1], cloud[i, 2]
            key = np.float64(x + np.pi * y + np.e * z).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            slot = np.int64(key >> np.uint64(64 - bits))
            while table[slot] >= 0:
                j = table[slot]
                if cloud[j, 0] == x and cloud[j, 1] == y and cloud[j, 2] == z:
                    first[b, i] = False
                    break
                slot = (slot + 1) & (len(table) - 1)
            table[slot] = i
    return first


@cached_jit
def _copy_to_rows(cloud: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(cloud)):
        rows[0, i], rows[1, i], rows[2, i] = cloud[i, 0], cloud[i, 1], cloud[i, 2]


@cached_jit
def _threshold(keys: np.ndarray, count: int) -> tuple[int, int]:
    """A limit, and how many keys equal to it make `count` with those below it.

    Bisection reads the keys a dozen times, but in vector registers, and so beats a partition.
    """
    low, high, below_low = 0, _GONE, 0
    while high - low > 1:
        middle, below = np.int32((low + high) // 2), np.int32(0)
        for i in range(len(keys)):
            below = np.int32(below + (keys[i] < middle))
        if below == count:
            return int(middle), 0
        if below < count:
            low, below_low = int(middle), int(below)
        else:
            high = int(middle)
    return low, count - below_low


@cached_jit
def remove_patches(
    clouds: np.ndarray, centres: np.ndarray, sizes: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Remove patches in turn, each the points nearest to a remaining point.

    Args:
        clouds: `(B, N, 3+F)`.
        centres: `(B, P)`: the position of each patch's centre among the points that remain.
        sizes: `(B, P)`: the points in each patch. A patch of 0 is passed over.
        kept: `(B, P, S)`: positions within each patch of points that stay after all.

    Returns:
        `(B, N)` indices, first of the removed points patch by patch and then of the others in their order;
        and for those others, an integer that grows with the distance from the last centre.
    """
    total = clouds.shape[1]
    order = np.empty((len(clouds), total), np.int64)
    distances = np.zeros((len(clouds), total), np.int64)
    rows = np.empty((3, total), np.float32)
    squared = np.empty(total, np.float32)
    keys = squared.view(np.int32)
    gone = np.empty(total, np.int32)
    patch = np.empty(total + 1, np.int64)
    for b in range(len(clouds)):
        _copy_to_rows(clouds[b], rows)
        for i in range(total):
            gone[i] = 0
        removed = 0
        for p in range(sizes.shape[1]):
            if sizes[b, p] == 0:
                continue
            centre, passed = -1, -1
            while passed < centres[b, p]:
                centre += 1
                passed += gone[centre] == 0
            x, y, z = rows[0, centre], rows[1, centre], rows[2, centre]
            for i in range(total):
                dx, dy, dz = rows[0, i] - x, rows[1, i] - y, rows[2, i] - z
                squared[i] = dx * dx + dy * dy + dz * dz
            for i in range(total):
                keys[i] = max(keys[i], gone[i])
            limit, ties = _threshold(keys, sizes[b, p])
            size = 0
            for i in range(total):
                patch[np.uint64(size)] = i
                size += keys[i] < limit
                if ties and keys[i] == limit:
                    size, ties = size + 1, ties - 1
            for s in range(kept.shape[2]):
                patch[kept[b, p, s]] = -1
            for i in range(size):
                if patch[i] >= 0:
                    gone[patch[i]] = _GONE
                    order[b, removed] = patch[i]
                    removed += 1
        i = 0
        while removed < total:
            order[b, removed], distances[b, removed] = i, keys[i]
            removed += gone[i] == 0
            i += 1
    return order, distances


@cached_jit
def free_form_deform(clouds: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Deform the cube [−1, 1]³ by Bernstein polynomials of `(B, 5, 5, 5, 3)` shifts, in place."""
    total = clouds.shape[1]
    rows = np.empty((3, total), np.float32)
    basis = np.empty((3, 5, total), np.float32)
    moves = np.empty((3, total), np.float32)
    half, four, six = np.float32(0.5), np.float32(4), np.float32(6)
    for b in range(len(clouds)):
        _copy_to_rows(clouds[b], rows)
        for axis in range(3):
            for n in range(total):
                t, s = half + half * rows[axis, n], half - half * rows[axis, n]
                basis[axis, 0, n] = s * s * s * s
                basis[axis, 1, n] = four * t * s * s * s
                basis[axis, 2, n] = six * t * t * s * s
                basis[axis, 3, n] = four * t * t * t * s
                basis[axis, 4, n] = t * t * t * t
                moves[axis, n] = 0
        z0, z1, z2, z3, z4 = basis[2, 0], basis[2, 1], basis[2, 2], basis[2, 3], basis[2, 4]
        for i in range(5):
            for j in range(5):
                for axis in range(3):
                    column, move, xi, yj = shifts[b, i, j], moves[axis], basis[0, i], basis[1, j]
                    c0, c1, c2 = column[0, axis], column[1, axis], column[2, axis]
                    c3, c4 = column[3, axis], column[4, axis]
                    for n in range(total):
                        move[n] += (
                            xi[n] * yj[n] * (z0[n] * c0 + z1[n] * c1 + z2[n] * c2 + z3[n] * c3 + z4[n] * c4)
                        )
        for n in range(total):
            if abs(rows[0, n]) <= 1 and abs(rows[1, n]) <= 1 and abs(rows[2, n]) <= 1:
                for axis in range(3):
                    clouds[b, n, axis] += moves[axis, n]
    return clouds


@cached_jit
def rbf_deform(clouds: np.ndarray, nodes: np.ndarray, weights: np.ndarray, inverse: bool) -> np.ndarray:
    """Add a multiquadric field, or its `inverse`, in place.

    `weights` `(B, Q + 4, 3)` has a row for each of `nodes` `(Q, 3)`, then a constant and a linear map.
    """
    total, last = clouds.shape[1], len(nodes)
    rows = np.empty((3, total), np.float32)
    field = np.empty(total, np.float32)
    moves = np.empty((3, total), np.float32)
    for b in range(len(clouds)):
        _copy_to_rows(clouds[b], rows)
        w = weights[b]
        for axis in range(3):
            a, ax, ay, az = w[last, axis], w[last + 1, axis], w[last + 2, axis], w[last + 3, axis]
            for n in range(total):
                moves[axis, n] = a + ax * rows[0, n] + ay * rows[1, n] + az * rows[2, n]
        for q in range(last):
            x, y, z = nodes[q, 0], nodes[q, 1], nodes[q, 2]
            for n in range(total):
                dx, dy, dz = rows[0, n] - x, rows[1, n] - y, rows[2, n] - z
                field[n] = np.sqrt(dx * dx + dy * dy + dz * dz + np.float32(0.25))
            if inverse:
                for n in range(total):
                    field[n] = np.float32(1) / field[n]
            for axis in range(3):
                move, weight = moves[axis], w[q, axis]
                for n in range(total):
                    move[n] += weight * field[n]
        for n in range(total):
            for axis in range(3):
                clouds[b, n, axis] += moves[axis, n]
    return clouds
