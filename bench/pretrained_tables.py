"""The tables of the pretrained models, from what `python -m bench.pretrained score` wrote."""

import json
from statistics import mean

from bench.pages import RESULTS, markdown
from desenat_integrations._support.table import percent


def read():
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(RESULTS.glob("pretrained/*.json"))}


def figures(scored):
    """Each column's heading and value."""
    tests = scored["tests"]
    if parts := tests.get("shapenet_c"):
        return {
            "Clean, instance mIoU": parts["clean"],
            "ShapeNet-C (generated), instance mIoU": parts["moa"],
            "Clean, class mIoU": parts["class_means"]["clean"],
            "ShapeNet-C (generated), class mIoU": parts["class_means"]["moa"],
        }
    first = tests["pointcloud_c"]
    return {
        "Clean": first["clean"],
        "PointCloud-C (generated)": first["moa"],
        "ModelNet40-C (generated)": tests["modelnet40_c"]["moa"],
        "One-sided scans (generated)": mean(first["accuracy"]["viewpoint"]),
        "100 salient points dropped": first["saliency"]["saliency_100"],
        "200 dropped": first["saliency"]["saliency_200"],
    }


def table(models, prefix):
    return markdown(
        {"Model": f"`pretrained:{name}`", "Track": scored["track"]}
        | {heading: percent(value) for heading, value in figures(scored).items()}
        for name, scored in models.items()
        if name.startswith(prefix)
    )
