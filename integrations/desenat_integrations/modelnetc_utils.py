"""A stand-in for PointCloud-C's `modelnetc_utils` package. A script changes its import and nothing else:

from desenat_integrations.modelnetc_utils import ModelNetC, eval_corrupt_wrapper
"""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from pprint import pprint
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from desenat_integrations._support.extras import train_extra
from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name

with train_extra():
    from desenat_integrations.benchmarks import PointCloudC
    from desenat_integrations.benchmarks.layout import read_manifest
    from desenat_integrations.evaluation import metrics

__all__ = ["ModelNetC", "eval_corrupt_wrapper"]

_FILES = {
    Path(file).stem: file
    for file in (PointCloudC.layout.file_name(*name) for name in PointCloudC.set_names())
}


class ModelNetC(Dataset[tuple[np.ndarray, np.ndarray]]):
    """One PointCloud-C file, as pairs of float32 `(N, 3)` points and an int64 `(1,)` label.

    Args:
        split: `"clean"`, or a corruption and a level from 0 to 4, such as `"jitter_0"`.
        folder: of the files. Default: `$DESENAT_POINTCLOUD_C`, or else the nearest `data/modelnet_c` or
            `data/pointcloud_c` in or above the current folder, or the script's.
    """

    def __init__(self, split: str, *, folder: PathLike | None = None) -> None:
        check_name("split", split, _FILES)
        folder = Path(folder or os.environ.get("DESENAT_POINTCLOUD_C") or _nearest_folder())
        PointCloudC.check_exists(folder, "set DESENAT_POINTCLOUD_C to its folder")
        points, labels = PointCloudC.layout.read(folder / _FILES[split])
        if (manifest := read_manifest(folder)) and (manifest.preparation or {}).get("size"):
            points = points[..., :-1]
        self.data, self.label = points.astype(np.float32, copy=False), labels[:, None]

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.data[index], self.label[index]

    def __len__(self) -> int:
        return len(self.data)


def eval_corrupt_wrapper(
    model: Any, fn_test_corrupt: Callable[..., Any], args_test_corrupt: Mapping[str, Any]
) -> None:
    """Call your test function on all 36 splits, and print its results with the official metrics.

    Args:
        model: handed to the function as it is.
        fn_test_corrupt: called as `fn_test_corrupt(split=..., model=model, **args_test_corrupt)`. It returns
            an accuracy from 0 to 1, or a dict with one under `"acc"`.
    """

    def test(split: str, **about: object) -> float:
        result = fn_test_corrupt(split=split, model=model, **args_test_corrupt)
        result = dict(result) if isinstance(result, Mapping) else {"acc": result}
        if result.get("acc") is None or not 0 <= result["acc"] <= 1:
            raise ValueError(
                f"fn_test_corrupt must return an accuracy from 0 to 1, or a dict with one under 'acc'; "
                f"for {split} the accuracy was {result.get('acc')!r}"
            )
        _show(result | about)
        # Unconverted, so that NumPy's numbers round and print as they do in the original.
        return result["acc"]

    clean = test("clean", corruption="clean")
    _show({"OA": round(metrics.mean([clean]), 3), "corruption": "clean", "level": "Overall"})
    scores = []
    for name in PointCloudC.corruptions:
        accuracies = [test(f"{name}_{level}", corruption=name, level=level) for level in range(5)]
        score = metrics.official_score(PointCloudC.baseline, name, accuracies, clean)
        _show({"OA": score.oa, "CE": score.ce, "RCE": score.rce, "corruption": name, "level": "Overall"})
        scores.append(score)
    _show(dict(zip(("mOA", "mCE", "RmCE"), metrics.official_means(scores), strict=True)))


def _show(result: Mapping[str, object]) -> None:
    pprint(result, width=200)


def _nearest_folder() -> Path:
    """The original package looks in the `data` folder of the repository that holds it and the script."""
    starts = (Path.cwd(), Path(sys.argv[0]).absolute().parent)
    homes = [home for start in starts for home in (start, *start.parents)]
    candidates = [home / "data" / name for home in homes for name in ("modelnet_c", "pointcloud_c")]
    return next((folder for folder in candidates if folder.is_dir()), candidates[0])
