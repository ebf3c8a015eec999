"""What the three engines share, so that one seed gives the same scan in each.

Random numbers are the hashes of `damage.spec`, in further streams. An engine:

1. brings the cloud to the sensor's frame: u right, v up and w away, in radii from its mean;
2. gives some rows to the ground, a wall and a neighbour;
3. keeps what passes a depth buffer of each view, the cut, and a buffer with one cell for each LiDAR beam;
4. fills the row with laps of the survivors. A later lap repeats them or, to make a scan denser than its
   cloud, lies between each and the nearest point of the next cell;
5. adds noise, and frames the result.

A cloud has too few points to cover every pixel, so a pixel is no deeper than both its neighbours in a line
or a column. A repeated point counts once throughout.
"""

import math

SCANNER_KINDS = ("ground", "wall", "neighbour", "views", "rings", "cut", "sparse", "noise")
GROUND, WALL, NEIGHBOUR, VIEWS, RINGS, CUT, SPARSE, NOISE = range(8)
# What a row of the scene holds.
OWN, ON_GROUND, ON_WALL, ON_NEIGHBOUR, REPEAT = range(5)

# Streams counted by kind, by the draws below, and by view.
APPLIED, LEVEL, DRAW, VIEW_AZIMUTH, VIEW_ELEVATION = range(32, 37)
# Streams counted by row. The noise takes three.
ROLE, ACROSS, ALONG, BETWEEN, ERROR = range(37, 42)
# A cloud's draws. The cut's direction takes three.
AZIMUTH, ELEVATION, MIRROR, MARGIN, LINES, DONOR, SIZE, SIDE, ASPECT, PHASE, LAPS, THICKNESS = range(12)
CUT_DIRECTION, DRAWS = 12, 15

MAX_VIEWS, MIN_RINGS, MAX_GROUND_LINES, MAX_LAPS = 8, 3, 6, 4
# A scan that would keep fewer of the cloud's own points keeps them all.
MIN_POINTS = 16
# Angles. The further views differ from the first by up to the spreads.
CAMERA_ELEVATION, LIDAR_ELEVATION = math.radians(88), math.radians(25)
AZIMUTH_SPREAD, ELEVATION_SPREAD = math.radians(120), math.radians(20)
# Rings are this many times as far apart as the points along them.
MIN_ASPECT, MAX_ASPECT = 1.5, 8.0
# Lengths in radii: the crop around the cloud's box, a neighbour's size, and half a buffer's side.
MIN_MARGIN, MAX_MARGIN, MIN_NEIGHBOUR, FIELD = 0.05, 0.4, 0.4, 1.5
# Lengths in spacings, which are 1/√n radii for n points. A pixel, and the depth of what it sees:
PIXEL, MIN_THICKNESS, MAX_THICKNESS = 2.9, 1.0, 3.5
# Half a beam's width, and the side of the smallest cell that most likely holds a point:
BEAM, MIN_CELL = 2.0, 2.5
# The distance between rings, and between points along them:
MIN_PITCH, MAX_PITCH, MAX_STEP = 1.5, 10.0, 3.0
# Points further apart than this many cells are on different surfaces.
REACH = 2.2
# A camera's points between two others go up to this share of the way, or they would crowd the far end.
MAX_BETWEEN = 0.6
# The noise across a ray, over that along it.
LATERAL_NOISE = 0.4
# Noise is the sum of a word's two halves, which is nearly Gaussian. This gives it a variance of 1.
ERROR_UNIT = math.sqrt(6) / 2**16
# A buffer's cell holds the least `depth << 32 | row`, with this many steps of depth to a radius.
DEPTH_STEPS, EMPTY = 4096, 2**62


def buffer_size(total: int) -> int:
    """Cells wrap around at this size, which is more than a field has."""
    return 2 * total + 64
