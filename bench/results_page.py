"""Rewrite the tables of docs/results.md and the README from bench/results: `python -m bench.results_page`."""

import json

from bench import experiment_tables, study_tables, tables
from bench.pages import RESULTS, ROOT, with_section
from bench.study_tables import by_corruption, hardware, read, summary

UNMEASURED = "Not measured yet."
BY_CORRUPTION = ("standard", "wolfmix", "desenat_sd", "desenat_plus")


def from_file(name, build):
    path = RESULTS / f"{name}.json"
    return build(json.loads(path.read_bytes())) if path.exists() else UNMEASURED


def pages():
    """Each page as it should be."""
    edgemax, tiny, test_time = read("edgemax"), read("modelnet40"), read("modelnet40_test_time")
    experiments = ("deployment", "defences", "faithfulness", "contributions", "matching")
    sections = {
        "README.md": {"headline": summary(edgemax) if edgemax else UNMEASURED},
        "docs/results.md": {
            "edgemax": (
                f"{summary(edgemax, cost=True)}\n\n{hardware(edgemax)}\n\n{by_corruption(edgemax)}"
                if edgemax
                else UNMEASURED
            ),
            "methods": summary(tiny, cost=True),
            "corruptions": by_corruption({name: tiny[name] for name in BY_CORRUPTION}),
            "parts": study_tables.parts(tiny),
            "protocols": study_tables.protocols(tiny, test_time),
            "test time": study_tables.at_test_time(test_time),
            "validation": summary(read("validation"), tests=["pointcloud_c"]),
            **{name: from_file(name, getattr(experiment_tables, name)) for name in experiments},
            "edgemax speed": from_file("edgemax_speed", lambda run: tables.section([run])),
        },
    }
    for name, marked in sections.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        for section, table in marked.items():
            text = with_section(text, section, table)
        yield ROOT / name, text


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")
