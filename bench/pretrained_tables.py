"""The tables of the pretrained models and of real scans."""

import json
from collections import defaultdict
from statistics import mean

from bench.pages import RESULTS, markdown
from bench.study_tables import TITLES
from desenat_integrations._support.table import percent

HEADLINE = ("KITTI cars", "KITTI people", "DALES cars", "Clean", *TITLES.values())
CUTS = ("segmented", "boxed")
RECIPES = {
    "any heading": "standard, at any heading",
    "default": "**ours, with no flag**",
    "fine-tuned": "ours, with `--init pretrained:modelnet40-scans`",
}
PAPER_COLUMNS = {
    "KITTI": {cut: f"KITTI, {cut}" for cut in CUTS},
    "ModelNet40": {"clean": "ModelNet40", **TITLES},
}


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
        {"Ten scans of": name} | {f"{axis} is up": percent(share) for axis, share in found.items()}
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


def _by_seed(file, *keys):
    """The rows of a file, grouped by these keys."""
    groups = defaultdict(list)
    for row in map(json.loads, (RESULTS / file).read_bytes().splitlines()):
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def streets(*, calibration):
    """From what `python -m bench.streets` wrote."""
    groups, lines = _by_seed("streets.jsonl", "recipe", "streets"), []
    for recipe, title in RECIPES.items():
        rows = groups[recipe, "test"]
        lines.append({"Training": title})
        lines[-1] |= {cut.capitalize(): percent([row[cut]["accuracy"] for row in rows]) for cut in CUTS}
        if calibration:
            errors = (f"{mean(row[cut]['ece'] for row in rows):.3f}" for cut in CUTS)
            lines[-1] |= {"Calibration error": " / ".join(errors), "Epochs": str(rows[0]["epochs"])}
    return markdown(lines)


def paper_on_scans():
    """From what `python -m bench.paper_on_scans` wrote."""
    lines = defaultdict(dict)
    for (data, arm), rows in _by_seed("paper_on_scans.jsonl", "data", "arm").items():
        for key, heading in PAPER_COLUMNS.get(data, {}).items():
            lines[arm] |= {"Training": arm, heading: percent([row[key] for row in rows])}
    return markdown(lines.values())
