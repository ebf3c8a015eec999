"""Does a robust model spread its contributions more evenly than a standard one?

python -m bench.contributions STANDARD ROBUST --data DIR

Both runs are trained on the "fit" split, and the clouds come from "val". This writes
bench/results/contributions.json, and the picture of docs/method.md.
"""

import argparse
import json
from pathlib import Path

import torch

from bench.pages import RESULTS, ROOT
from desenat_integrations import analysis
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.runs import load_model, open_run
from desenat_integrations.runs.machine import hardware
from desenat_integrations.runs.shapes import take_subset

PERMUTATIONS, SEED, PICTURED = 16, 0, "chair"


def record(one, permutations):
    return {
        "model": one.name,
        "condition": one.condition,
        "permutations": permutations,
        "pruned": one.pruned,
        "pruned_at_random": one.pruned_at_random,
        # Per cloud. "peak" is the mean of its top 1 % of scores, times N: the paper's "key points".
        "concentration": rounded(100 * analysis.concentration(one.scores)),
        "peak": rounded(one.scores.topk(one.scores.shape[1] // 100).values.mean(1) * one.scores.shape[1]),
    }


def rounded(values):
    return [round(value, 2) for value in values.tolist()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("standard", type=Path)
    parser.add_argument("robust", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--clouds", type=int, default=48)
    arguments = parser.parse_args()
    keep_freed_memory()
    runs = [open_run(arguments.standard), open_run(arguments.robust)]
    shapes = take_subset(runs[0].load_data("val", arguments.data), arguments.clouds)
    analyses, records = [], []
    for run in runs:
        model, options = load_model(run), {"name": run.settings.method, "seed": SEED, "cache": run.path}
        # Fewer and more permutations too, to show how much of a figure is sampling noise.
        for count in (4, 64):
            (clean,) = analysis.analyse(model, shapes, corruptions=[], permutations=count, **options)
            records.append(record(clean, count))
        found = analysis.analyse(model, shapes, permutations=PERMUTATIONS, progress=True, **options)
        analyses += found
        records += [record(one, PERMUTATIONS) for one in found]

    settings = ("model", "method", "split", "epochs", "seed")
    results = {
        "runs": [{name: getattr(run.settings, name) for name in settings} for run in runs],
        "seed": SEED,
        "hardware": hardware(torch.device("cpu")),
        "records": records,
    }
    (RESULTS / "contributions.json").write_text(json.dumps(results) + "\n")
    figure = analysis.plot_clouds(analyses, shapes.labels.tolist().index(shapes.classes.index(PICTURED)))
    figure.savefig(ROOT / "docs" / "img" / "attribution_clouds.png", dpi=95)


if __name__ == "__main__":
    main()
