"""The tables of the pretrained models and of real scans."""

import json
from collections import defaultdict
from statistics import mean

from bench.pages import RESULTS, markdown
from bench.study_tables import TITLES
from desenat_integrations._support.table import percent

HEADLINE = ("KITTI cars", "KITTI people", "DALES cars", "Clean", *TITLES.values())


def read():
    """What `python -m bench.pretrained score` wrote."""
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


def read_real_scans():
    """What `python -m bench.real_scans` wrote."""
    return json.loads((RESULTS / "real_scans.json").read_bytes())


def real_scans():
    return markdown(
        {"Model": f"`{name}`"}
        | {test: percent(found["accuracy"]) for test, found in scored["accuracy"].items()}
        for name, scored in read_real_scans().items()
    )


def up_axis():
    return markdown(
        {"The up axis of": name, "One scan": percent(found["one"]), "Ten scans": percent(found["ten"])}
        | {"Ten of the hardest class": percent(min(found["ten of a class"].values()))}
        for name, found in read_real_scans()["pretrained:modelnet40-scans"]["up"].items()
    )


def headline(models):
    """Each classifier on real scans and on the benchmarks, with a dash where it was not measured."""
    rows = defaultdict(dict)
    for name, scored in read_real_scans().items():
        rows[name] |= {test: found["accuracy"] for test, found in scored["accuracy"].items()}
    for name, scored in models.items():
        if "pointcloud_c" in scored["tests"]:
            rows[f"pretrained:{name}"] |= figures(scored)
    return markdown(
        {"Model": f"`{name}`"} | {test: percent(row.get(test)) for test in HEADLINE}
        for name, row in rows.items()
    )


def streets():
    """From what `python -m bench.streets` wrote."""
    folds = defaultdict(list)
    for row in map(json.loads, (RESULTS / "streets.jsonl").read_bytes().splitlines()):
        folds[row["epochs"], row["recipe"]].append(row)

    def cell(values):
        return f"{', '.join(map(percent, values))}: **{percent(mean(values))}**"

    return markdown(
        {"Recipe": recipe, "Epochs": str(epochs)}
        | {cut.capitalize(): cell([row[cut] for row in rows]) for cut in ("segmented", "boxed")}
        for (epochs, recipe), rows in folds.items()
    )
