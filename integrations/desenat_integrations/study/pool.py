"""Running tasks in the order that they need, on workers whose failures stay their own."""

import heapq
import multiprocessing
import os
import threading
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from multiprocessing.connection import Connection

from desenat_integrations._support.allocator import keep_freed_memory


@dataclass(eq=False)
class Task:
    """`work` must pickle. An `urgent` task goes before the others; `cost` is in any one unit."""

    name: str
    work: Callable[[], object]
    cost: float
    needs: list["Task"] = field(default_factory=list)
    urgent: bool = False


def in_order(tasks: Sequence[Task]) -> list[Task]:
    """The urgent tasks, then the others by the cost of the longest chain that each one starts."""
    after = dict.fromkeys(tasks, 0.0)
    for task in reversed([*_graph(tasks).static_order()]):
        for need in task.needs:
            after[need] = max(after[need], task.cost + after[task])
    return sorted(tasks, key=lambda task: (not task.urgent, -task.cost - after[task]))


def run_tasks(tasks: Sequence[Task], jobs: int) -> Generator[tuple[Task, str | None], None, None]:
    """Yield each task as it ends, with the reason if it failed. One job runs in this process."""
    ordered, graph = in_order(tasks), _graph(tasks)
    places = {task: place for place, task in enumerate(ordered)}
    ready: list[int] = []
    failures: dict[Task, str | None] = {}
    running: dict[Future[str | None], tuple[Task, ProcessPoolExecutor]] = {}
    idle: list[ProcessPoolExecutor] = []
    # The workers exit when this end closes, which a kill of this process also does.
    theirs, ours = multiprocessing.Pipe(duplex=False)
    graph.prepare()
    try:
        while graph.is_active():
            for task in graph.get_ready():
                heapq.heappush(ready, places[task])
            if not ready or len(running) == jobs:
                future = wait(running, return_when=FIRST_COMPLETED).done.pop()
                task, worker = running.pop(future)
                broken = isinstance(future.exception(), BrokenProcessPool)
                failures[task] = "its process died, perhaps for lack of memory" if broken else future.result()
                # A CUDA error spoils a process for good.
                worker.shutdown() if failures[task] else idle.append(worker)
            else:
                task = ordered[heapq.heappop(ready)]
                if failed := [need.name for need in task.needs if failures[need]]:
                    failures[task] = f"it needs {failed[0]}, which failed"
                elif jobs == 1:
                    failures[task] = _attempt(task.work)
                else:
                    worker = idle.pop() if idle else _new_worker(theirs)
                    running[worker.submit(_attempt, task.work)] = task, worker
                    continue
            graph.done(task)
            yield task, failures[task]
    finally:
        with ours:
            for worker in idle:
                worker.shutdown()
        for _, worker in running.values():
            worker.shutdown()


def _graph(tasks: Sequence[Task]) -> TopologicalSorter[Task]:
    return TopologicalSorter({task: task.needs for task in tasks})


def _attempt(work: Callable[[], object]) -> str | None:
    try:
        work()
    except (ValueError, OSError, FloatingPointError) as error:
        return str(error) or repr(error)
    except Exception:
        return traceback.format_exc()
    return None


def _new_worker(parent: Connection) -> ProcessPoolExecutor:
    # One pool a worker, as a death breaks a whole pool. Spawned, as CUDA does not survive a fork.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker, (parent,))


def _start_worker(parent: Connection) -> None:
    for library in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "TORCHINDUCTOR_COMPILE"):
        os.environ[f"{library}_THREADS"] = "1"
    keep_freed_memory()
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: Connection) -> None:
    """An orphan would train on, and keep its run locked against the study's next start."""
    multiprocessing.connection.wait([parent])
    os._exit(1)
