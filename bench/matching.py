"""Measure what `matching="approximate"` gives up, on pairs of validation shapes.

python -m bench.matching DATA RESULTS.json
"""

import argparse
from pathlib import Path

import torch

from desenat_integrations import load_dataset
from desenat_integrations._support.files import write_json
from desenat_integrations.augmentations._matching import approximate_matching, exact_matching
from desenat_kernels.clouds import gather_points

PAIRS = 32
SIZES = (256, 500, 1024)


def measure(clouds, size):
    torch.manual_seed(0)
    drawn = clouds[torch.randperm(len(clouds))[: 2 * PAIRS]]
    xyz, others = gather_points(drawn, torch.rand(drawn.shape[:2]).argsort()[:, :size]).chunk(2)

    def total_distance(matches):
        return (xyz - gather_points(others, matches)).norm(dim=-1).sum(1)

    exact = exact_matching(xyz, others, torch.ones(PAIRS, 1, dtype=torch.bool))
    approximate = approximate_matching(xyz, others)
    excess = total_distance(approximate) / total_distance(exact) - 1
    unmatched = total_distance(torch.arange(size).expand(PAIRS, -1)) / total_distance(exact) - 1
    figures = {
        "mean_excess": excess.mean(),
        "worst_excess": excess.max(),
        "mean_excess_unmatched": unmatched.mean(),
        "same_partner": (approximate == exact).float().mean(),
    }
    return {name: round(value.item(), 4) for name, value in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    clouds = load_dataset(arguments.data, split="val").points
    results = {str(size): measure(clouds, size) for size in SIZES}
    write_json(arguments.results, "matching", results)


if __name__ == "__main__":
    main()
