"""Rewrite the tables of docs/results.md, the README and the model cards from bench/results.

`python -m bench.results_page`
"""

import json

from bench import experiment_tables, pretrained_tables, study_tables, tables
from bench.pages import RESULTS, ROOT, with_section
from bench.study_tables import by_corruption, hardware, read, summary
from desenat_integrations.runs.pretrained_models import FOLDER

UNMEASURED = "Not measured yet."
BY_CORRUPTION = ("standard", "wolfmix", "desenat_sd", "desenat_plus")


def from_file(name, build):
    path = RESULTS / f"{name}.json"
    return build(json.loads(path.read_bytes())) if path.exists() else UNMEASURED


def from_study(name, build):
    return build(rows) if (rows := read(name)) else UNMEASURED


def pages():
    """Each page as it should be."""
    edgemax, tiny, test_time = read("edgemax"), read("modelnet40"), read("modelnet40_test_time")
    experiments = ("deployment", "defences", "faithfulness", "contributions", "matching", "export", "frame")
    models = pretrained_tables.read()
    sections = {
        "README.md": {
            "headline": from_study("edgemax", summary),
            "pretrained": pretrained_tables.table(models, "modelnet40"),
        },
        **{
            FOLDER / name / "README.md": {"figures": pretrained_tables.table(models, name)} for name in models
        },
        FOLDER / "modelnet40-scans" / "README.md": {"figures": pretrained_tables.real_scans()},
        "docs/results.md": {
            "real scans": pretrained_tables.real_scans(),
            "streets": pretrained_tables.streets(),
            "edgemax": (
                f"{summary(edgemax, cost=True)}\n\n{hardware(edgemax)}\n\n{by_corruption(edgemax)}"
                if edgemax
                else UNMEASURED
            ),
            "pretrained": "\n\n".join(
                pretrained_tables.table(models, data) for data in ("modelnet40", "shapenet")
            ),
            "strict": from_study("strict", lambda rows: study_tables.error_ratios(rows, "wolfmix")),
            "left out": from_study("left_out", study_tables.left_out),
            "segmentation": from_study("shapenetpart", study_tables.segmentation),
            "fine-tuning": from_study("dales", study_tables.fine_tuning),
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
