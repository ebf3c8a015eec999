"""The tables of the studies in bench/results."""

from collections import defaultdict
from statistics import mean, stdev

from bench.pages import RESULTS, markdown_table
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


def percent(values):
    values = [100 * value for value in values]
    if not values:
        return "\N{EN DASH}"
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def seeds_of(row):
    """One result a seed, from the evaluation that has the most."""
    return max(row.values(), key=len)


def label(name, row):
    augment = seeds_of(row)[0].settings.get("augment", "none")
    return f"`{name}`" + f" with `{augment}`" * (augment != "none")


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
    lines = []
    for name, row in sorted(rows.items(), key=lambda item: seeds_of(item[1])[0].track != "strict"):
        seeds = seeds_of(row)
        # ModelNet40-C's clean set is another subset of each shape's points.
        clean = percent(result.clean for result in row["pointcloud_c"])
        corrupted = (percent(result.moa for result in row[test]) for test in tests)
        lines.append([label(name, row), seeds[0].track, str(len(seeds)), clean, *corrupted])
        lines[-1] += [minutes(rows, name)] * cost
    header = ["Training", "Track", "Seeds", "Clean", *(TITLES[test] for test in tests), *["Minutes"] * cost]
    return markdown_table(header, lines)


def hardware(rows):
    machines = {
        f"{result.hardware}, torch {result.versions['torch']}"
        for row in rows.values()
        for result in seeds_of(row)
    }
    return f"Measured on {'; '.join(sorted(machines))}."


def accuracies_by_seed(row):
    """Clean accuracy, then each benchmark's."""
    clean = {result.settings["seed"]: result.clean for result in row["pointcloud_c"]}
    return [clean, *({result.settings["seed"]: result.moa for result in row[test]} for test in TITLES)]


def parts(rows):
    lines = []
    for part, names in PARTS.items():
        having, lacking = (accuracies_by_seed(rows[name]) for name in names)
        seeds = having[0].keys() & lacking[0].keys()
        gains = (mean(a[seed] - b[seed] for seed in seeds) for a, b in zip(having, lacking, strict=True))
        # Adding zero clears the sign of a negative zero.
        cells = (f"{round(100 * gain, 1) + 0:+.1f}".replace("-", "\N{MINUS SIGN}") for gain in gains)
        lines.append([part, " \N{MINUS SIGN} ".join(f"`{name}`" for name in names), str(len(seeds)), *cells])
    return markdown_table(["Part", "Rows", "Seeds", "Clean", *TITLES.values()], lines)


def by_corruption(rows):
    lines = [["Track", "", *(seeds_of(row)[0].track for row in rows.values())]]
    for test, title in TITLES.items():
        columns = [row[test] for row in rows.values()]
        names = dict.fromkeys(name for seeds in columns for result in seeds for name in result.accuracy)
        for number, name in enumerate(names):
            cells = (percent(mean(result.accuracy[name]) for result in seeds) for seeds in columns)
            lines.append(["" if number else title, f"`{name}`", *cells])
    return markdown_table(["Benchmark", "Corruption", *(label(*item) for item in rows.items())], lines)


def first_seed(results):
    return [result for result in results if result.settings["seed"] == 0]


def protocols(rows, others):
    header, lines = (
        ["Training", "Track", "Test", "Official protocol (generated)", "The paper's protocol (generated)"],
        [],
    )
    for test, added in zip(TITLES, [("add_global", "add_local"), ("background", "upsampling")], strict=True):
        for name in ("standard", "desenat_sd"):
            pair = *first_seed(rows[name][test]), *others[name][f"{test}_paper"]
            means = (percent([result.moa]) for result in pair)
            lines.append([f"`{name}`", pair[0].track, f"{TITLES[test]}, mean", *means])
            for corruption in added:
                cells = (percent([mean(result.accuracy[corruption])]) for result in pair)
                lines.append(["", "", f"`{corruption}`", *cells])
    return markdown_table(header, lines)


def at_test_time(others):
    def cell(results):
        [result] = results
        return f"{percent([result.clean])} / {percent([result.moa])}"

    defences = ("order_independent", "remove_outliers", "refocus", "average_views")
    titles = {"pointcloud_c": "nothing"} | {name: f"`{name}`" for name in defences}
    rows = ("standard", "desenat_plus")
    lines = [[title, *(cell(others[row][name]) for row in rows)] for name, title in titles.items()]
    header = (f"`{row}` ({seeds_of(others[row])[0].track}), clean / generated" for row in rows)
    return markdown_table(["Added", *header], lines)


def fastest_training(seeds):
    return f"{min(result.seconds['training'] for result in seeds):.0f}"


def error_ratios(rows, baseline):
    """Each row's errors under corruption as a share of a baseline's, seed by seed."""
    errors = {
        name: {result.settings["seed"]: 1 - result.moa for result in row["pointcloud_c"]}
        for name, row in rows.items()
    }
    lines = []
    for name, row in rows.items():
        seeds = row["pointcloud_c"]
        shares = [error / errors[baseline][seed] for seed, error in errors[name].items()]
        lines.append(
            [
                f"`{name}`",
                seeds[0].track,
                str(len(seeds)),
                percent(result.clean for result in seeds),
                percent(result.moa for result in seeds),
                f"{mean(shares):.2f}" + (f" ± {stdev(shares):.2f}" if len(shares) > 1 else ""),
                fastest_training(seeds),
            ]
        )
    header = ["Training", "Track", "Seeds", "Clean", TITLES["pointcloud_c"], f"Errors ÷ `{baseline}`'s"]
    return markdown_table([*header, "Seconds"], lines)


def left_out(rows):
    def on(name, corruptions):
        results = rows[name]["pointcloud_c"]
        return percent(mean(mean(result.accuracy[each]) for each in corruptions) for result in results)

    lines = [
        [f"`{name}`", ", ".join(f"`{each}`" for each in family)]
        + [on(row, family) for row in ("standard", name, "damage")]
        for name, family in FAMILIES.items()
    ]
    trainings = ["`standard` with `scale_shift` (strict)", "Left out (open)", "All damage (open)"]
    return markdown_table(["Row", "Corruptions (generated)", *trainings], lines)


def segmentation(rows):
    lines = []
    for name, row in rows.items():
        seeds = row["shapenet_c"]
        scores = (
            [result.clean, result.moa, result.class_means["clean"], result.class_means["moa"]]
            for result in seeds
        )
        cost = [str(seeds[0].settings["epochs"]), fastest_training(seeds)]
        cells = map(percent, zip(*scores, strict=True))
        lines.append([label(name, row), seeds[0].track, str(len(seeds)), *cells, *cost])
    columns = [
        f"{test}, {of}" for of in ("instance", "class") for test in ("Clean", "ShapeNet-C (generated)")
    ]
    return markdown_table(["Training", "Track", "Seeds", *columns, "Epochs", "Seconds"], lines)


def fine_tuning(rows):
    def cell(name):
        seeds = rows[name]["pointcloud_c"]
        return f"{percent(result.clean for result in seeds)} / {percent(result.moa for result in seeds)}"

    shapes = {"5": "_5", "20": "_20", "All 60": ""}
    lines = [
        [start, label(method, rows[method]), seeds_of(rows[prefix + method])[0].track]
        + [cell(prefix + method + suffix) for suffix in shapes.values()]
        for prefix, start in {"": "scratch", "tuned_": "`pretrained:modelnet40-open`"}.items()
        for method in ("standard", "damage")
    ]
    return markdown_table(["From", "Training", "Track", *(f"{each} a class" for each in shapes)], lines)
