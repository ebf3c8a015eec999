"""The classes of the published datasets. People copy their layouts, so a layout alone does not tell."""

from collections.abc import Sequence

from desenat_integrations.data.parts import SHAPENET_CATEGORIES
from desenat_integrations.options.reading import Reading

_MODELNET40 = (
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio "
    "range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
)
_MODELNET10 = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
_SCANOBJECTNN = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"

MODELNET40 = tuple(_MODELNET40.split())
MODELNET40_TEST_SHAPES = 2468
SCANOBJECTNN = tuple(_SCANOBJECTNN.split())
# The numbers of classes and of test shapes, by which copies without their lists of names are known.
PUBLISHED_SIZES = {(len(MODELNET40), MODELNET40_TEST_SHAPES), (len(SHAPENET_CATEGORIES), 2874)}


def is_published(known: bool, request: Reading) -> bool:
    """`known` says whether the classes are a published dataset's, unless the user has said."""
    return known if request.published is None else request.published


def are_published(classes: Sequence[str]) -> bool:
    """Whether these are all the classes of ModelNet40, ModelNet10 or ShapeNetPart."""
    return {*classes} in ({*MODELNET40}, {*_MODELNET10.split()}, {*SHAPENET_CATEGORIES})
