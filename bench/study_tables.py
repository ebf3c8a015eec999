"""The tables of the studies in bench/results."""

from collections import defaultdict
from statistics import mean

from bench.pages import RESULTS, markdown
from desenat_integrations._support.table import number, percent
from desenat_integrations.study.results import read_results

TITLES = {"pointcloud_c": "PointCloud-C (generated)", "modelnet40_c": "ModelNet40-C (generated)"}
# Each part of the method, as a row that has it and one that lacks it.
PARTS = {
    "Dropping random points": ("random_filter", "standard"),
    "Dropping by Shapley value": ("shapley_filter", "standard"),
    "The warp": ("spatial", "standard"),
    "That filter and the warp": ("desenat", "standard"),
    "The clean view beside them": ("sd_alpha_0", "desenat"),
    "The distillation term": ("desenat_sd", "sd_alpha_0"),
    "Shapley values, over random regions": ("desenat_sd", "sd_random_regions"),
}
# Each row that leaves out a family of damage, and the corruptions that it then does not foresee.
FAMILIES = {
    "no_warps": ("scale", "rotate"),
    "no_noise": ("jitter",),
    "no_removal": ("dropout_global", "dropout_local"),
    "no_clutter": ("add_global", "add_local"),
}


def read(study):
    """For each row and evaluation, one result a seed. A study that is under way lacks some, or all."""
    found, folder = defaultdict(lambda: defaultdict(list)), RESULTS / study
    for result in read_results(folder) if any(folder.glob("*.json")) else ():
        found[result.row][result.request["evaluation"]["name"]].append(result)
    return found


def over(seeds, figure):
    """The mean ± sd of a result's figure, or of its mean over a list of corruptions."""
    if isinstance(figure, str):
        return percent([getattr(result, figure) for result in seeds])
    return percent([mean(mean(result.accuracy[name]) for name in figure) for result in seeds])


def seeds_of(row):
    """One result a seed, from the evaluation that has the most."""
    return max(row.values(), key=len)


def label(name, row):
    augment = seeds_of(row)[0].settings.get("augment", "none")
    return f"`{name}`" + f" with `{augment}`" * (augment != "none")


def training(title, row):
    """The first cells of a line."""
    return {"Training": title, "Track": seeds_of(row)[0].track, "Seeds": str(len(seeds_of(row)))}


def minutes(rows, name):
    """Each stage's fastest run on the row's CPU, as the machines had other work."""
    seeds = seeds_of(rows[name])
    hardware = seeds[0].hardware
    peers = [result for row in rows.values() for result in seeds_of(row) if result.hardware == hardware]
    # The baseline and its scoring are the same work for every row that needs them.
    runs = {"baseline": peers, "scoring": peers, "training": seeds}
    fastest = (
        min(result.seconds[stage] for result in results if stage in result.seconds)
        for stage, results in runs.items()
        if stage in seeds[0].seconds
    )
    return " + ".join(f"{seconds / 60:.0f}" for seconds in fastest)


def summary(rows, tests=tuple(TITLES), *, cost=False):
    """A line for each row, strict ones first."""
    # ModelNet40-C's clean set is another subset of each shape's points.
    return markdown(
        training(label(name, row), row)
        | {"Clean": over(row["pointcloud_c"], "clean")}
        | {TITLES[test]: over(row[test], "moa") for test in tests}
        | ({"Minutes": minutes(rows, name)} if cost else {})
        for name, row in sorted(rows.items(), key=lambda item: seeds_of(item[1])[0].track != "strict")
    )


def hardware(rows):
    machines = {
        f"{result.hardware}, torch {result.versions['torch']}"
        for row in rows.values()
        for result in seeds_of(row)
    }
    return f"Measured on {'; '.join(sorted(machines))}."


def by_seed(results, figure="moa"):
    return {result.settings["seed"]: getattr(result, figure) for result in results}


def parts(rows):
    columns = {"Clean": ("pointcloud_c", "clean")} | {title: (test, "moa") for test, title in TITLES.items()}
    lines = []
    for part, names in PARTS.items():
        lines.append({"Part": part, "Rows": " − ".join(f"`{name}`" for name in names)})
        for title, (test, figure) in columns.items():
            having, lacking = (by_seed(rows[name][test], figure) for name in names)
            gains = [having[seed] - lacking[seed] for seed in having.keys() & lacking.keys()]
            lines[-1] |= {"Seeds": str(len(gains)), title: f"{100 * mean(gains):+z.1f}".replace("-", "−")}
    return markdown(lines)


def by_corruption(rows):
    rows = {label(name, row): row for name, row in rows.items()}
    lines = [
        {"Benchmark": "Track", "Corruption": ""}
        | {name: seeds_of(row)[0].track for name, row in rows.items()}
    ]
    for test, title in TITLES.items():
        names = dict.fromkeys(name for row in rows.values() for seed in row[test] for name in seed.accuracy)
        for place, name in enumerate(names):
            cells = {column: over(row[test], [name]) for column, row in rows.items()}
            lines.append({"Benchmark": "" if place else title, "Corruption": f"`{name}`"} | cells)
    return markdown(lines)


def protocols(rows, others):
    lines = []
    for test, added in zip(TITLES, [("add_global", "add_local"), ("background", "upsampling")], strict=True):
        for name in ("standard", "desenat_sd"):
            official = [result for result in rows[name][test] if result.settings["seed"] == 0]
            start = {"Training": f"`{name}`", "Track": official[0].track}
            for title, figure in {f"{TITLES[test]}, mean": "moa", **{f"`{x}`": [x] for x in added}}.items():
                lines.append((start if figure == "moa" else {}) | {"Test": title})
                lines[-1]["Official protocol (generated)"] = over(official, figure)
                lines[-1]["The paper's protocol (generated)"] = over(others[name][f"{test}_paper"], figure)
    return markdown(lines)


def clean_and_corrupted(seeds):
    return f"{over(seeds, 'clean')} / {over(seeds, 'moa')}"


def at_test_time(others):
    defences = ("order_independent", "remove_outliers", "refocus", "average_views")
    rows = {
        f"`{name}` ({seeds_of(others[name])[0].track}), clean / generated": others[name]
        for name in ("standard", "desenat_plus")
    }
    return markdown(
        {"Added": title} | {column: clean_and_corrupted(row[name]) for column, row in rows.items()}
        for name, title in ({"pointcloud_c": "nothing"} | {name: f"`{name}`" for name in defences}).items()
    )


def fastest_training(seeds):
    return f"{min(result.seconds['training'] for result in seeds):.0f}"


def error_ratios(rows, baseline):
    """Each row's errors under corruption as a share of a baseline's, seed by seed."""
    lines, theirs = [], by_seed(rows[baseline]["pointcloud_c"])
    for name, row in rows.items():
        seeds = row["pointcloud_c"]
        shares = [(1 - moa) / (1 - theirs[seed]) for seed, moa in by_seed(seeds).items()]
        figures = {"Clean": over(seeds, "clean"), TITLES["pointcloud_c"]: over(seeds, "moa")}
        figures |= {f"Errors ÷ `{baseline}`'s": number(shares, 2), "Seconds": fastest_training(seeds)}
        lines.append(training(f"`{name}`", row) | figures)
    return markdown(lines)


def left_out(rows):
    return markdown(
        {
            "Row": f"`{name}`",
            "Corruptions (generated)": ", ".join(f"`{each}`" for each in family),
            "`standard` with `scale_shift` (strict)": over(rows["standard"]["pointcloud_c"], family),
            "Left out (open)": over(rows[name]["pointcloud_c"], family),
            "All damage (open)": over(rows["damage"]["pointcloud_c"], family),
        }
        for name, family in FAMILIES.items()
    )


def segmentation(rows):
    lines, tests = [], {"Clean": "clean", "ShapeNet-C (generated)": "moa"}
    for name, row in rows.items():
        seeds, line = row["shapenet_c"], training(label(name, row), row)
        line |= {f"{test}, instance": over(seeds, key) for test, key in tests.items()}
        line |= {
            f"{test}, class": percent([x.class_means[key] for x in seeds]) for test, key in tests.items()
        }
        lines.append(line | {"Epochs": str(seeds[0].settings["epochs"]), "Seconds": fastest_training(seeds)})
    return markdown(lines)


def fine_tuning(rows):
    shapes = {"5 a class": "_5", "20 a class": "_20", "All 60 a class": ""}
    return markdown(
        {
            "From": start,
            "Training": label(method, rows[method]),
            "Track": seeds_of(rows[prefix + method])[0].track,
        }
        | {
            size: clean_and_corrupted(rows[prefix + method + end]["pointcloud_c"])
            for size, end in shapes.items()
        }
        for prefix, start in {"": "scratch", "tuned_": "`pretrained:modelnet40-open`"}.items()
        for method in ("standard", "damage")
    )
