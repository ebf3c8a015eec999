"""ShapeNetPart's text layout. Its HDF5 layout is ModelNet's, with the parts in `pid`."""

import warnings
from pathlib import Path, PurePosixPath

import numpy as np

from desenat_integrations._support.files import parse_json
from desenat_integrations.data.parts import SHAPENET_CATEGORIES
from desenat_integrations.data.source import OWN_SPLITS, Source, is_published
from desenat_integrations.data.stored import read_lines, reading
from desenat_integrations.options.reading import NORMALS, XYZ, Reading


def read_categories(path: Path) -> dict[str, str]:
    """The name of each synset, from lines such as `Airplane 02691156`."""
    return {words[-1]: words[0].lower() for words in map(str.split, read_lines(path))}


def find_shapenetpart(folder: Path, split: str, request: Reading) -> Source | None:
    """List `<synset>/<id>.txt` as `train_test_split` does; `None` for another dataset."""
    names = folder / "synsetoffset2category.txt"
    if not (names.is_file() and (folder / "train_test_split").is_dir()):
        return None
    categories = read_categories(names)
    numbers = {synset: number for number, synset in enumerate(categories)}
    listed = []
    for name in OWN_SPLITS[split]:
        with reading(listing := folder / "train_test_split" / f"shuffled_{name}_file_list.json"):
            for *_, synset, shape in (
                PurePosixPath(entry).parts for entry in parse_json(listing.read_bytes())
            ):
                if synset not in numbers:
                    raise ValueError(f"it lists {synset}/{shape}, whose category is not in {names.name}")
                listed.append(folder / synset / f"{shape}.txt")
    files = sorted(file for file in listed if file.is_file())
    if not files:
        raise FileNotFoundError(f"{folder} has no {split} split: none of the files that it lists is there")
    if absent := sorted({*listed} - {*files}):
        warnings.warn(
            f"passed over {len(absent)} of the {len(listed)} listed files, such as the absent {absent[0]}",
            stacklevel=3,
        )
    labels = np.array([numbers[file.parent.name] for file in files], np.int64)
    classes = list(categories.values())
    # Copies often keep only some of its synsets.
    published = is_published(
        {*classes} <= {*SHAPENET_CATEGORIES} and "".join(categories).isdecimal(), request
    )
    defaults = {"part_column": 6, "columns": (*XYZ, *NORMALS) if published else None}
    return Source(files, labels, classes, published=published, defaults=defaults, has_val=True)
