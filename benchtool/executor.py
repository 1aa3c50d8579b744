"""Where independent tasks run: on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import batched
from typing import Any, Self

from benchtool import progress
from benchtool.errors import BenchtoolError
from benchtool.progress import track
from benchtool.threads import get_core_count, limit_blas_to_one_thread

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
"""Like `map`, but the work starts at once."""
Submitter = Callable[[], futures.Future[Any]]

MAX_JOBS = 16
"""By default. Each task in progress takes memory."""
ITEMS_PER_TASK = 16

_WORKER_DIED_MESSAGE = (
    "A worker died, most likely for lack of memory. Use fewer --jobs, or a lower batch_size. "
    "Finished work is kept."
)
_inherited_work: Sequence[Callable[[], Any]] = ()


class Executor:
    """Says how many clips or fits are worked on at once, and where.

    Args:
        jobs: How many at once on each machine. By default, clips and small fits take one core each, and fits
            that use a GPU or fine-tune an encoder run one after another.
        scheduler: The address of a Dask cluster whose workers see the same files.

    Example:
        benchtool.evaluate("demo", "mmci", executor=benchtool.Executor(jobs=2))
    """

    def __init__(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        self.jobs, self.scheduler = jobs, scheduler
        self._stack: ExitStack | None = None
        self._client: Any = None

    @contextmanager
    def session(self) -> Iterator[Self]:
        """Keep the connection to a cluster, once it is first needed, until the outermost block ends."""
        if self._stack:
            yield self
            return
        try:
            with ExitStack() as self._stack:
                yield self
        finally:
            self._stack = self._client = None

    def get_worker_count(self, is_single_core: bool = True) -> int:
        """The number of parallel tasks here. By default, only single-core tasks run in parallel."""
        return self.jobs or (min(get_core_count(), MAX_JOBS) if is_single_core else 1)

    def run[T](
        self,
        work: Sequence[Callable[[], T]],
        description: str,
        is_single_core: bool = True,
        on_start: Callable[[], object] = lambda: None,
    ) -> list[T]:
        """Call each task, and return their results in order. Tasks that run at once have a process each.

        `on_start` is called in this process, while the first tasks run in others.
        """
        if self.scheduler and work:
            with self._open_client() as client:
                from distributed import as_completed

                submitted = [client.submit(partial(task), key=_create_task_key("fit")) for task in work]
                on_start()
                return _collect_results(submitted, as_completed(submitted), description, len(work))
        if (count := min(self.get_worker_count(is_single_core), len(work))) < 2:
            on_start()
            return [task() for task in track(work, description)]
        # Tasks that would be left to run beside idle cores share the cores with the last full round instead.
        extra_count = 0 if self.jobs else min(len(work) % count, MAX_JOBS - count)
        with _open_pool(count + extra_count, work) as submitters:
            submitted = [submitters.popleft()() for _ in range(count)]
            on_start()
            completed = _submit_as_completed(submitted, submitters, extra_count)
            return _collect_results(submitted, completed, description, len(work))

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
        """`work` on each item, in order, in threads."""
        if items:
            with self.open_thread_map() as parallel_map:
                yield from track(parallel_map(work, items), description, len(items))

    @contextmanager
    def open_thread_map(self) -> Iterator[ParallelMap]:
        """Maps that share the cores. Threads suffice: decoding, networks and encoding release the GIL."""
        if self.scheduler:
            with self._open_client() as client:
                yield partial(_map_on_cluster, client, self.jobs)
            return
        pool = futures.ThreadPoolExecutor(self.get_worker_count())
        with limit_blas_to_one_thread():
            try:
                yield pool.map
            finally:
                pool.shutdown(cancel_futures=True)

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        """A Dask client. Dask repeats the work of a lost worker."""
        with self.session():
            self._client = self._client or self._connect()
            from distributed import KilledWorker

            try:
                yield self._client
            except KilledWorker as error:
                raise BenchtoolError(_WORKER_DIED_MESSAGE) from error

    def _connect(self) -> Any:
        assert self._stack
        try:
            from distributed import Client
        except ImportError as error:
            raise BenchtoolError(
                "--scheduler needs Dask. Install it with: pip install 'dask[distributed]'"
            ) from error
        try:
            client = self._stack.enter_context(Client(self.scheduler, timeout=15))
        except (OSError, ValueError) as error:
            raise BenchtoolError(f"Cannot reach the Dask scheduler {self.scheduler}: {error}") from error
        if any(threads > 1 for threads in client.nthreads().values()):
            raise BenchtoolError(
                "Start each Dask worker with --nthreads 1. Fits in one process would share torch's "
                "random numbers, and so would not be repeatable."
            )
        return client


def get_worker_index() -> int:
    """This process's index among the workers of its machine, counted from 0. They take the GPUs in turn."""
    if "BENCHTOOL_GPU" not in os.environ and "distributed" in sys.modules:
        from distributed import get_worker

        try:
            worker = get_worker()
        except ValueError:
            return 0
        workers = worker.client.scheduler_info(n_workers=-1)["workers"]
        host = workers[worker.address]["host"]
        return sorted(address for address in workers if workers[address]["host"] == host).index(
            worker.address
        )
    return int(os.environ.get("BENCHTOOL_GPU", 0))


def can_fork() -> bool:
    """Forked processes start at once, and share the features that are in memory.

    A GPU does not survive a fork, once torch has queried it.
    """
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.device_count())


def _collect_results(submitted: Sequence[Any], completed: Any, description: str, total: int) -> list[Any]:
    for future in track(completed, description, total):
        future.result()
    return [future.result() for future in submitted]


def _submit_as_completed(
    submitted: list[futures.Future[Any]], submitters: deque[Submitter], extra_count: int
) -> Iterator[futures.Future[Any]]:
    """Yield each future once it is done, and append the next one to `submitted`.

    The last `extra_count` tasks are submitted without waiting for another to finish.
    """
    pending = set(submitted)
    while pending:
        while 0 < len(submitters) <= extra_count:
            submitted.append(submitters.popleft()())
            pending.add(submitted[-1])
        future = futures.wait(pending, return_when=futures.FIRST_COMPLETED).done.pop()
        pending.remove(future)
        yield future
        if submitters:
            submitted.append(submitters.popleft()())
            pending.add(submitted[-1])


@contextmanager
def _open_pool(worker_count: int, work: Sequence[Callable[[], Any]]) -> Iterator[deque[Submitter]]:
    """Yield a function that submits each callable in `work`. The worker processes exit with the block."""
    if can_fork():
        # A forked worker inherits its arguments unpickled, and cannot use its parent's OpenMP threads.
        context: Any = multiprocessing.get_context("fork")
        thread_count, inherited_work = 1, work
        tasks = [partial(_call_inherited, index) for index in range(len(work))]
    else:
        import loky

        # Unlike "spawn", loky's start method does not run the user's script again. Its wrapper pickles
        # classes that a notebook defines.
        context = loky.backend.get_context("loky")
        thread_count, inherited_work = max(1, get_core_count() // worker_count), ()
        tasks = [loky.wrap_non_picklable_objects(task, keep_wrapper=False) for task in work]
    with closing(context.SimpleQueue()) as worker_indices:
        for index in range(worker_count):
            worker_indices.put(index)
        arguments = worker_indices, thread_count, os.getpid(), inherited_work
        with futures.ProcessPoolExecutor(worker_count, context, _initialize_worker, arguments) as pool:
            try:
                yield deque(partial(pool.submit, task) for task in tasks)
            except futures.BrokenExecutor as error:
                raise BenchtoolError(_WORKER_DIED_MESSAGE) from error
            except BaseException:
                pool.terminate_workers()
                raise


def _initialize_worker(
    worker_indices: Any, thread_count: int, parent_pid: int, inherited_work: Sequence[Callable[[], Any]]
) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.05)
        os._exit(1)

    global _inherited_work
    _inherited_work = inherited_work
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The pool would catch the exit that a handler raises.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.environ["BENCHTOOL_GPU"] = str(worker_indices.get())
    os.environ["OMP_NUM_THREADS"] = str(thread_count)  # For torch, if a task is the first to import it.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
    progress.set_progress_display(None)


def _call_inherited(index: int) -> Any:
    return _inherited_work[index]()


def _map_on_cluster[T, R](
    client: Any, jobs: int | None, work: Callable[[T], R], items: Sequence[T]
) -> Iterator[R]:
    # A worker keeps one copy of `work` for all its tasks, and so loads a network once.
    shared = client.submit(lambda: work, key=_create_task_key("work"))
    submitted = deque(
        client.submit(partial(_map_chunk, chunk, jobs), shared, key=_create_task_key("clips"))
        for chunk in batched(items, ITEMS_PER_TASK)
    )
    return (result for _ in range(len(submitted)) for result in submitted.popleft().result())


def _map_chunk[T, R](items: Sequence[T], jobs: int | None, work: Callable[[T], R]) -> list[R]:
    with Executor(jobs).open_thread_map() as parallel_map:
        return list(parallel_map(work, items))


def _create_task_key(kind: str) -> str:
    return f"{kind}-{os.urandom(16).hex()}"
