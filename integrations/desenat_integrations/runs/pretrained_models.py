"""`pretrained:NAME`: finished runs that come with the package."""

import hashlib
from pathlib import Path

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.migrations import results_name
from desenat_integrations._support.names import check_name
from desenat_integrations.data.disk import cache_folder
from desenat_integrations.models import MODELS

PREFIX = "pretrained:"
FOLDER = Path(__file__).with_name("pretrained")


def pretrained_names() -> list[str]:
    return sorted(record.parent.name for record in FOLDER.glob("*/run.json"))


def list_models(*, pretrained: bool = False) -> list[str]:
    """The names that `create_model` takes, or the `"pretrained:NAME"` that `load_model` takes."""
    return [PREFIX + name for name in pretrained_names()] if pretrained else sorted(MODELS)


def pretrained_name(run: PathLike) -> str | None:
    """The NAME of `pretrained:NAME`, or of either of its folders. Any other run has none."""
    if str(run).startswith(PREFIX):
        check_name("pretrained model", name := str(run).removeprefix(PREFIX), pretrained_names())
        return name
    path = Path(run).resolve()
    is_ours = path.name in pretrained_names() and path in (FOLDER.resolve() / path.name, _results(path.name))
    return path.name if is_ours else None


def run_folder(run: PathLike) -> Path:
    """Where a run's reports and scores go: for a pretrained model the user's cache, never the package."""
    name = pretrained_name(run)
    return Path(run) if name is None else _results(name)


def _results(name: str) -> Path:
    """Named after the weights too, since a release may replace them."""
    digest = weights_digest(FOLDER / name / "weights.safetensors")
    return cache_folder() / "pretrained" / results_name(name, digest)


def weights_digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:12]
