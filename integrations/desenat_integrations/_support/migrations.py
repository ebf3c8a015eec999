"""Each stored format's version, and the way from its earlier forms. No other module knows of those."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Record = dict[str, Any]

# Any other kind is at version 1.
VERSIONS = {"run": 2, "report": 2, "benchmark": 2, "result": 2, "predictions": 2, "onnx": 2, "cache": 2}

# What the first release did not store.
_FIRST_SETTINGS: Record = {
    **dict.fromkeys(("init", "train_points", "columns", "part_column", "test_share")),
    **{"task": "classes", "augment": "none", "optimizer": "adamw", "scale_colors": False, "split_seed": 0},
    "suffixes": [".off", ".ply", ".obj", ".stl", ".xyz", ".txt", ".csv", ".npy"],
}
_FIRST_TRACKS = {
    **dict.fromkeys(("standard", "mixup", "cutmix_r", "cutmix_k", "rsmix", "pointwolf", "wolfmix"), "strict"),
    **dict.fromkeys(("desenat", "desenat_sd", "desenat_online", "desenat_plus", "desenat_dlb"), "open"),
    **dict.fromkeys(("desenat_pskd", "shapley_filter", "random_filter", "spatial", "damage"), "open"),
}
# The first classes of ModelNet40, ModelNet10, ShapeNetPart and ScanObjectNN.
_PUBLISHED_STARTS = {("airplane", "bathtub"), ("bathtub", "bed"), ("airplane", "bag"), ("bag", "bin")}
# The first release's pretrained weights, whose results it kept under the model's name alone.
_FIRST_WEIGHTS = {
    "ede897235d2e": "pretrained:modelnet40-open",
    "d2aec23cadd4": "pretrained:modelnet40-strict",
    "3c526fbe4a67": "pretrained:shapenetpart-open",
}


def results_name(model: str, weights: str) -> str:
    """The folder in the cache for a pretrained model whose weights have that digest."""
    return model if weights in _FIRST_WEIGHTS else f"{weights}/{model}"


def version_of(kind: str) -> int:
    return VERSIONS.get(kind, 1)


def migrate(kind: str, version: int, record: Record) -> Record:
    """A record of that version in today's form."""
    return _FROM_FIRST[kind](record) if version == 1 and kind in _FROM_FIRST else record


def _settings(old: Record) -> Record:
    """Settings that read the very points that the run trained on, to which its scores belong."""
    new = _FIRST_SETTINGS | old
    z_up, xyz_only, columns = new.pop("z_up"), new.pop("xyz_only"), new["columns"]
    if xyz_only:
        columns = (columns or ["x", "y", "z"])[:3]
    if new["method"] == "region_mix":
        new["options"] = {"warp": 1.0} | new["options"]
    return new | {
        "up": "z" if z_up else "y",
        "columns": columns or (["all"] if new["part_column"] is None else None),
        "sampling": new.get("sampling") or "random",
        "drop_nan": True,
        "drop_strays": False,
        "published": True,
        "skip": ["*"],
        "group_by": None,
        "group_copies": False,
    }


def _run(old: Record) -> Record:
    """Such a run predicts in today's frame."""
    settings, channels = _settings(old["settings"]), old["channels"]
    columns, normalize = settings["columns"], settings["normalize"]
    kept = settings.keys() & {"up", "num_points", "scale_colors", "max_bytes"}
    preparation = {name: settings[name] for name in kept}
    if channels == 3:
        preparation["columns"] = settings["columns"] = None if columns in (None, ["all"]) else columns[:3]
    elif columns in (None, ["all"]):
        # Normals that the settings did not name were not rotated.
        preparation["names"] = settings["names"] = [*"xyz", *[""] * (channels - 3)]
        preparation["columns"] = columns or list(range(channels))
    else:
        preparation["columns"] = columns
    preparation |= {
        "normalize": not _was_read_unscaled(settings["data"], old["classes"])
        if normalize is None
        else normalize,
        "sampling": "stratified",
        "drop_strays": True,
    }
    model = "edgemax_s" if settings["task"] == "parts" else "pointnet2_tiny"
    return old | {
        "settings": settings,
        "preparation": preparation,
        "track": _track(old, settings),
        "defaults": {"model": model, "method": "desenat_sd", "preset": "quick"},
    }


def _was_read_unscaled(data: str, classes: list[str]) -> bool:
    """HDF5 shards were read as stored. The record does not say so, but the data may still be there."""
    import h5py

    is_numbered = classes == [*map(str, range(len(classes)))] and len(classes) not in (16, 40)
    if is_numbered and not (data.lower().endswith(".npz") or Path(data).exists()):
        warnings.warn(
            f"this run does not record the scale of its clouds, and its data has left {data}. If that was "
            "HDF5 outside the unit ball, its answers are wrong without normalize=False (--no-normalize)",
            stacklevel=1,
        )
    for shard in sorted(Path(data).glob("*train*.h*5"))[:1] if Path(data).is_absolute() else ():
        with suppress(OSError, LookupError, ValueError), h5py.File(shard, "r", locking=False) as file:
            radii = (file["data"][:8, :, :3].astype(float) ** 2).sum(2).max(1) ** 0.5
            return "objectdataset" not in shard.name and abs(radii - 1).max() > 0.1
    return False


def _track(old: Record, settings: Record) -> str:
    return old.get("track") or _FIRST_TRACKS.get(settings["method"], "undeclared")


def _result(old: Record) -> Record:
    request = old["request"]
    settings, shapes = _settings(request["settings"]), {"generator": 1} | request["shapes"]
    request = request | {"settings": settings, "shapes": shapes}
    if weights := next((digest for digest, name in _FIRST_WEIGHTS.items() if name == settings["init"]), None):
        request["init"] = {"weights": weights}
    return old | {"request": request, "track": _track(old, settings)}


def _benchmark(old: Record) -> Record:
    absent = dict.fromkeys(("category_parts", "preparation", "signatures"))
    return absent | {"generator": 1, "published": tuple(old["classes"][:2]) in _PUBLISHED_STARTS} | old


def _report(old: Record) -> Record:
    """The first release knew only our own benchmarks, which need no stored definition."""
    absent = dict.fromkeys(("definition", "subset_of", "files", "probabilities"))
    generator = 1 if old["origin"] == "generated" else None
    return (
        absent | {"generator": generator, "about": {}, "explained": {}, "seen": 0, "seen_scored": False} | old
    )


def _state(old: Record) -> Record:
    """The first release stored only ordinary tensors, with no description of them."""
    return {"state": {"extra": {}, "buffers": [], "metadata": None}} | old


_FROM_FIRST: dict[str, Callable[[Record], Record]] = {
    "run": _run,
    "report": _report,
    "result": _result,
    "benchmark": _benchmark,
    "weights": _state,
    "checkpoint": _state,
}
