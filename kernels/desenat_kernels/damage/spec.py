"""What the three engines share, so that one seed gives the same damage in each.

An engine stores no random numbers. Each is a hash of the cloud's seed, a stream and a counter:
`mix(mix(seed + stream * STEP) + counter * STEP)`, in 32 bits.

It moves the points, gives each a sort key, and fills the row with the survivors in key order. The key's top
bit marks a dropped point. Its other bits are random, which shuffles, or the point's range, which sweeps.
Clutter then overwrites the end of the row.
"""

import math
from typing import Any, NamedTuple

KINDS = (
    *("stretch", "rotate", "shear", "jitter", "sweep", "holes", "thin", "clumps", "scatter"),
    *("yaw", "one_sided"),
)
# A kind's number is its place in `KINDS`, and the stream of its parameters.
STRETCH, ROTATE, SHEAR, JITTER, SWEEP, HOLES, THIN, CLUMPS, SCATTER, YAW, ONE_SIDED = range(11)
# Streams counted by kind, by cell or by clump.
APPLIED, CELL_CENTRE, CELL_DROPPED, CLUMP_CENTRE, CLUMP_SIZE, CLUTTER_ANGLE = range(11, 17)
# Streams counted by point or by place in the row. The noise takes four.
ORDER, POINT_DROPPED, DONOR_CLOUD, DONOR_POINT, CLUMP, NOISE = range(17, 23)

# Odd, and below 2³¹, so that a product with 32 bits fits in torch's int64.
STEP, MIX_FIRST, MIX_SECOND = 0x61C88647, 0x21F0AAAD, 0x735A2D97

CELLS, MAX_CLUMPS = 16, 6
# Lengths, in radii of the cloud.
MIN_CLUMP, MAX_CLUMP, SCATTER_SPREAD = 0.125, 0.375, 1.2
# A sweep starts from the far end this often.
FAR_FIRST = 2 / 3
# At least one point in this many survives.
MAX_THINNING = 16
DEGREE = math.pi / 180


class DamageOptions(NamedTuple):
    chances: Any  # one for each of `KINDS`, and then for each of the scanner's if that is to run
    strengths: Any
    up: int  # an axis
    normals: int  # their first channel, or 0 for none
    normalized: bool  # the centre is the origin and the radius 1; otherwise each cloud's own are measured
    mirror: bool
    frame: bool

    def of(self, kinds: slice) -> "DamageOptions":
        """For the engines of one stage."""
        flags = self.normalized, self.mirror, self.frame
        return DamageOptions(self.chances[kinds], self.strengths[kinds], self.up, self.normals, *flags)


def depth_buffer_side(total: int) -> int:
    """Eight points a pixel: with fewer, the far side shows through gaps in the near one."""
    return max(1, int(math.sqrt(total / 8)))
