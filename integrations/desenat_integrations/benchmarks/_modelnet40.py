"""ModelNet40's test set, from which the official files of two benchmarks were made."""

_NAMES = (
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio "
    "range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
)
CLASSES = tuple(_NAMES.split())
TEST_SHAPES = 2468
