"""`desenat study`."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import option_flags, split_pairs
from desenat_integrations.cli.tables import tables
from desenat_integrations.options.reading import Reading


@option_flags(Reading)
def study(
    file: Annotated[Path, Argument(help="The study's TOML file.")],
    data: Annotated[str | None, Option(help="The dataset, in place of the file's.", metavar="PATH")] = None,
    out: Annotated[Path, Option(help="Where runs go. Studies may share it.")] = Path("runs/studies"),
    results: Annotated[
        Path | None, Option(help="Where results and tables go. [default: OUT/results/<the file's name>]")
    ] = None,
    jobs: Annotated[int, Option(min=1, help="Worker processes of one thread each; 1 uses all cores.")] = 1,
    only: Annotated[
        list[str] | None, Option(metavar="ROW,...", help="Run these rows, and what they need.")
    ] = None,
    files: Annotated[
        list[str] | None,
        Option(metavar="BENCHMARK=DIR", help="Score on a benchmark's files instead of generating its sets."),
    ] = None,
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU even where there is a GPU.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the tasks that are still to do.")] = False,
    cache: Annotated[
        str | None, Option(help="The folder for the files that streamed runs read.", metavar="PATH")
    ] = None,
    **reading: Any,
) -> None:
    """Train and evaluate a grid of methods, backbones and seeds. The same command continues it."""
    from desenat_integrations.study.plan import read_study
    from desenat_integrations.study.planner import Planner
    from desenat_integrations.study.pool import in_order, run_tasks
    from desenat_integrations.study.tables import check_tables

    started = time.perf_counter()
    results = results or out / "results" / file.stem
    rows = [row.strip() for listed in only or () for row in listed.split(",")]
    plan = read_study(file, data=data, only=rows, cache=cache, **reading)
    folders = {name: Path(folder).expanduser() for name, folder in split_pairs("--files", files).items()}
    tasks, conflicts = Planner(plan, out, results, folders, jobs, cpu).plan()
    for reason in conflicts.values():
        typer.echo(printable(reason), err=True)
    if dry_run:
        typer.echo("\n".join(printable(task.name) for task in in_order(tasks)) or "Nothing is left to do.")
        raise typer.Exit(bool(conflicts))
    check_tables(results)
    failures = dict(conflicts)
    with closing(run_tasks(tasks, jobs)) as endings:
        for ended, (task, failure) in enumerate(endings, 1):
            outcome = f"FAILED: {failure}" if failure else "done"
            line = f"[{ended}/{len(tasks)}, {time.perf_counter() - started:.0f} s] {task.name}: {outcome}"
            typer.echo("\n".join(map(printable, line.split("\n"))), err=True)
            if failure:
                failures[task.name] = failure
    # After a conflict, the tables would show figures that were not asked for.
    if not conflicts and any(results.glob("[!.]*.json")):
        tables(results)
        typer.echo(f"The results and tables are in {printable(results)}")
    if failures:
        lines = [f"  {name}: {reason.strip().splitlines()[-1]}" for name, reason in failures.items()]
        raise ValueError("\n".join([f"{len(failures)} task(s) failed:", *lines]))
