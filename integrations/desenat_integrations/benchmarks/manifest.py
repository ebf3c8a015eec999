"""The file that marks a folder of sets as generated."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from desenat_integrations._support.files import PathLike, read_json, write_json

_NAME, _KIND = "generated.json", "benchmark"


@dataclass(frozen=True)
class Manifest:
    """How a folder was generated. `source` is the dataset's fingerprint, and `generator` a version.

    `preparation` says how the dataset was read, and `signatures` tell its files, where those are known.
    """

    benchmark: str
    seed: int
    num_points: int
    classes: list[str]
    source: str
    generator: int
    category_parts: list[list[int]] | None
    preparation: dict[str, Any] | None = field(compare=False)
    published: bool = field(compare=False)
    signatures: str | None = field(compare=False)

    def save(self, folder: Path) -> None:
        write_json(folder / _NAME, _KIND, asdict(self))


def read_manifest(folder: PathLike) -> Manifest | None:
    """The manifest of a folder that `write_benchmark` wrote, or `None` for any other."""
    path = Path(folder) / _NAME
    if not path.exists():
        return None
    try:
        return Manifest(**read_json(path, _KIND))
    except TypeError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
