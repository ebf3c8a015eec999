"""The file that marks a folder of sets as generated."""

from dataclasses import asdict, dataclass
from pathlib import Path

from desenat_integrations._support.files import PathLike, read_json, write_json

_NAME, _KIND, _VERSION = "generated.json", "benchmark", 1


@dataclass(frozen=True)
class Manifest:
    """How a folder was generated. `source` is the dataset's fingerprint, and `generator` a version."""

    benchmark: str
    seed: int
    num_points: int
    classes: list[str]
    source: str
    generator: int = 1
    category_parts: list[list[int]] | None = None

    def save(self, folder: Path) -> None:
        write_json(
            folder / _NAME,
            _KIND,
            _VERSION,
            {key: value for key, value in asdict(self).items() if value is not None},
        )


def read_manifest(folder: PathLike) -> Manifest | None:
    """The manifest of a folder that `write_benchmark` wrote, or `None` for any other."""
    path = Path(folder) / _NAME
    if not path.exists():
        return None
    try:
        return Manifest(**read_json(path, _KIND, _VERSION))
    except TypeError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
