"""How faithful each way of scoring points is, against its cost in CPU time on one thread.

python -m bench.faithfulness measure RUN --data DIR     writes bench/results/faithfulness.json
python -m bench.faithfulness publish                    draws the docs' curve from that

RUN is trained on the "fit" split, and the clouds come from "val". The measure is the mean accuracy left after
dropping the 10, 20, 30, 40 and 50 % of points with the highest scores; lower is better.
"""

import argparse
import json
import time
from copy import deepcopy
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from bench.experiment_tables import DEFAULT, KEPT, accuracy_left, faithfulness
from desenat_aug import ShapleyFilter, shapley_values
from desenat_aug.attribution.online import online_scores
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.runs import load_model, open_run
from desenat_integrations.runs.machine import hardware
from desenat_integrations.runs.shapes import take_subset

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "bench" / "results" / "faithfulness.json"
BATCH = 32
# Rows whose gaps are too small to see on a few clouds are measured again on all.
CLOSE = (
    ("random", "regions"),
    ("captum", "2 permutations"),
    DEFAULT,
    ("online", "max-pool model"),
    ("online", "any other model"),
)


@torch.no_grad()
def online(model, points, labels):
    """As in a training step, whose clean pass makes the features in train mode. That pass is timed too."""
    return online_scores(model, points, labels, local=deepcopy(model).train().local_features(points))


def online_without_pooling(model, points, labels):
    return online_scores(torch.nn.Sequential(model).eval(), points, labels)


def scorers():
    from bench import rival_scores as rivals

    def by_permutations(family, scorer, counts, **options):
        return {(family, f"{n} permutations"): partial(scorer, permutations=n, **options) for n in counts}

    return {
        ("random", "points"): rivals.random_points,
        ("random", "regions"): rivals.random_regions,
        ("gradient", "by point"): rivals.gradient_by_point,
        ("gradient", "by region"): rivals.gradient_by_region,
        ("shap, image blur", "as in the paper's code"): partial(rivals.shap_blur, tuned=False),
        ("shap, image blur", "tuned"): partial(rivals.shap_blur, tuned=True),
        ("shap, spatial clusters", "64 evaluations"): partial(rivals.shap_clusters, evaluations=64),
        ("shap, spatial clusters", "256 evaluations"): partial(rivals.shap_clusters, evaluations=256),
        **by_permutations("captum", rivals.captum_sampling, (2, 4)),
        DEFAULT: shapley_values,
        **by_permutations("shapley_values", shapley_values, (4, 8)),
        **by_permutations("turn=False", shapley_values, (4,), turn=False),
        **by_permutations('shortcut="always"', shapley_values, (2, 8, 32), shortcut="always"),
        ("online", "max-pool model"): online,
        ("online", "any other model"): online_without_pooling,
    }


@torch.no_grad()
def still_right(model, points, labels, scores):
    """For each cloud, at how many of the shares in `KEPT` the model is right."""
    return sum(model(ShapleyFilter(kept)(points, scores)).argmax(1) == labels for kept in KEPT)


def measure(model, points, labels, ways):
    """The ways take turns on each batch, so that a change in the machine's speed meets them all."""
    seconds, right = dict.fromkeys(ways, 0.0), dict.fromkeys(ways, "")
    for scorer in ways.values():
        scorer(model, points[:2], labels[:2])
    for batch in zip(points.split(BATCH), labels.split(BATCH), strict=True):
        for name, scorer in ways.items():
            started = time.process_time()
            scores = scorer(model, *batch)
            seconds[name] += time.process_time() - started
            right[name] += "".join(map(str, still_right(model, *batch, scores).tolist()))
    return [
        {"family": name[0], "setting": name[1], "cpu_ms": 1e3 * seconds[name] / len(points), "right": digits}
        for name, digits in right.items()
    ]


def measure_turning(model, points, labels, seed):
    """Whether turning pays shows only with many permutations, which the shortcut makes affordable."""
    torch.manual_seed(seed)
    ways = {
        (f'shortcut="always", turn={turn}', f"{count} permutations"): partial(
            shapley_values, shortcut="always", turn=turn, permutations=count
        )
        for turn, count in [(True, 32), (False, 32), (False, 64)]
    }
    return measure(model, points, labels, ways)


def measure_run(path, data, clouds, seed):
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)
    run = open_run(path)
    model, every, ways = load_model(run), run.load_data("val", data), scorers()
    shapes = take_subset(every, clouds)
    with torch.no_grad():
        logits = torch.cat([model(batch) for batch in shapes.points.split(BATCH)])
        started = time.process_time()
        for batch in shapes.points.split(BATCH):
            model(batch)
        forward = 1e3 * (time.process_time() - started) / len(shapes)
    return {
        "run": {name: getattr(run.settings, name) for name in ("model", "method", "split", "epochs", "seed")},
        "clouds": len(shapes),
        "seed": seed,
        "hardware": hardware(torch.device("cpu")),
        "versions": {name: version(name) for name in ("torch", "captum", "shap")},
        "accuracy": 100 * (logits.argmax(1) == shapes.labels).double().mean().item(),
        "forward_cpu_ms": forward,
        "rows": measure(model, shapes.points, shapes.labels, ways),
        "close_rows": measure(model, every.points, every.labels, {name: ways[name] for name in CLOSE}),
        "turning_rows": measure_turning(model, every.points, every.labels, seed),
    }


def curve(results):
    figure = Figure(figsize=(8.5, 4.6), layout="constrained")
    axes = figure.subplots()
    families = dict.fromkeys(row["family"] for row in results["rows"])
    for family, marker in zip(families, "xv^PsoD*X", strict=True):
        rows = [row for row in results["rows"] if row["family"] == family]
        places = [(row["cpu_ms"], accuracy_left(row).mean()) for row in rows]
        swept = rows[0]["setting"][0].isdigit()
        axes.plot(*zip(*places, strict=True), marker=marker, linestyle="-" if swept else "", label=family)
        for row, place in zip(rows, places, strict=True):
            note = row["setting"].split()[0] if swept else row["setting"]
            offset, side = ((5, 3), "left") if swept and family != "captum" else ((-6, -3), "right")
            if note in ("by point", "as in the paper's code"):
                offset, side = (0, 7), "center"
            axes.annotate(note, place, offset, textcoords="offset points", fontsize=8, ha=side)
    axes.set(xscale="log", xlabel="CPU ms a cloud, one thread", ylabel="accuracy left, % (lower is better)")
    axes.margins(x=0.13)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("publish")
    measuring = commands.add_parser("measure")
    measuring.add_argument("run", type=Path)
    measuring.add_argument("--data", type=Path)
    measuring.add_argument("--clouds", type=int, default=160)
    measuring.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.command == "measure":
        results = measure_run(arguments.run, arguments.data, arguments.clouds, arguments.seed)
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        print(faithfulness(results))
    else:
        results = json.loads(RESULTS.read_bytes())
        curve(results).savefig(ROOT / "docs" / "img" / "faithfulness.png", dpi=110)


if __name__ == "__main__":
    main()
