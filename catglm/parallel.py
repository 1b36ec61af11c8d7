"""Independent tasks through joblib, with a progress bar for long runs."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError

_PROGRESS_DELAY_SECONDS = 2.0
# What it may cost to start processes, import the package in them and send them the data.
DISPATCH_SECONDS = 4.0


@dataclass(frozen=True)
class Workers:
    """`n_jobs` follows joblib. `progress=None` enables progress in a terminal or notebook."""

    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.n_jobs is not None and not (hasattr(self.n_jobs, "__index__") and self.n_jobs):
            raise CatglmError(f"n_jobs must be a count, or -1 for all cores, not {self.n_jobs!r}.")

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], description: str
    ) -> list[Result]:
        """Apply `function` to each task, in order.

        With `n_jobs` given, tasks run in this process until the rest are projected to take long
        enough to repay the dispatch. Each worker then gets one contiguous batch, so `function`
        is serialized once per worker.
        """
        from joblib import Parallel, delayed, effective_n_jobs

        n_workers = effective_n_jobs(self.n_jobs)
        results: list[Result] = []
        if min(n_workers, len(tasks)) <= 1 or self.n_jobs is not None:
            tracked = _track_progress(tasks, description, self.progress)
            local_tasks = _iterate_local_tasks(tracked, len(tasks), n_workers)
            results = _run_batch(function, local_tasks, description, False)
        if not (tasks := tasks[len(results) :]):
            return results
        n_workers = min(n_workers, len(tasks))
        bounds = [len(tasks) * worker // n_workers for worker in range(n_workers + 1)]
        batches = Parallel(self.n_jobs)(
            delayed(_run_batch)(function, tasks[i:stop], description, not i and self.progress)
            for i, stop in pairwise(bounds)
        )
        return results + [result for batch in batches for result in batch]


def _iterate_local_tasks[Task](tasks: Iterable[Task], count: int, n_workers: int) -> Iterator[Task]:
    """Yield tasks until workers would save more than `DISPATCH_SECONDS` on the rest."""
    times = [time.perf_counter()]
    for done_count, task in enumerate(tasks, 1):
        yield task
        times.append(time.perf_counter())
        # The first tasks fill caches, so the later half predicts the rest.
        seconds = (times[-1] - times[done_count // 2]) / (done_count - done_count // 2)
        remaining = count - done_count
        saving = seconds * (remaining - math.ceil(remaining / n_workers))
        if saving > DISPATCH_SECONDS and times[-1] - times[0] > DISPATCH_SECONDS / 8:
            return


def _run_batch[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], label: str, progress: bool | None
) -> list[Result]:
    with limit_blas_threads():
        return [function(task) for task in _track_progress(tasks, label, progress)]


def _track_progress[Task](
    tasks: Iterable[Task], label: str, progress: bool | None
) -> Iterable[Task]:
    is_interactive = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    if not (is_interactive if progress is None else progress):
        return tasks
    from tqdm import tqdm

    return tqdm(tasks, label, leave=False, delay=0 if progress else _PROGRESS_DELAY_SECONDS)
