"""Running tasks in the order that they need, on workers whose failures stay their own."""

import multiprocessing
import os
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import cache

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

    @cache
    def chain(task: Task) -> float:
        return task.cost + max((chain(later) for later in tasks if task in later.needs), default=0)

    return sorted(tasks, key=lambda task: (not task.urgent, -chain(task)))


def run_tasks(tasks: Sequence[Task], jobs: int) -> Iterator[tuple[Task, str | None]]:
    """Yield each task as it ends, with the reason if it failed. One job runs in this process."""
    waiting = in_order(tasks)
    failures: dict[Task, str | None] = {}
    running: dict[Future[str | None], tuple[Task, ProcessPoolExecutor]] = {}
    idle: list[ProcessPoolExecutor] = []
    try:
        while waiting or running:
            task = next((task for task in waiting if all(need in failures for need in task.needs)), None)
            if task is None or len(running) == jobs:
                future = wait(running, return_when=FIRST_COMPLETED).done.pop()
                task, worker = running.pop(future)
                broken = isinstance(future.exception(), BrokenProcessPool)
                failures[task] = "its process died, perhaps for lack of memory" if broken else future.result()
                # A CUDA error spoils a process for good.
                worker.shutdown() if failures[task] else idle.append(worker)
            else:
                waiting.remove(task)
                if failed := [need.name for need in task.needs if failures[need]]:
                    failures[task] = f"it needs {failed[0]}, which failed"
                elif jobs == 1:
                    failures[task] = _attempt(task.work)
                else:
                    worker = idle.pop() if idle else _new_worker()
                    running[worker.submit(_attempt, task.work)] = task, worker
                    continue
            yield task, failures[task]
    finally:
        for worker in (*idle, *(worker for _, worker in running.values())):
            worker.shutdown(wait=False)


def _attempt(work: Callable[[], object]) -> str | None:
    try:
        work()
    except (ValueError, OSError, FloatingPointError) as error:
        return str(error) or repr(error)
    except Exception:
        return traceback.format_exc()
    return None


def _new_worker() -> ProcessPoolExecutor:
    # One pool a worker, as a death breaks a whole pool. Spawned, as CUDA does not survive a fork.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_start_worker)


def _start_worker() -> None:
    for library in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "TORCHINDUCTOR_COMPILE"):
        os.environ[f"{library}_THREADS"] = "1"
    keep_freed_memory()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would keep its run locked against the study's next start."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
