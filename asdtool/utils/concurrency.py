"""Thread pools and prefetching. Threads inherit the caller's context, which routes log messages."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from itertools import batched
from queue import Queue, ShutDown
from typing import Any, Self, override


class ContextThreadPool(ThreadPoolExecutor):
    """A `ThreadPoolExecutor` that runs each job in a copy of the submitting thread's context."""

    @override
    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(copy_context().run, fn, *args, **kwargs)


class BoundedThreadPool:
    """A thread pool with backpressure: `submit_job` blocks while too many jobs are pending.

    Leaving its `with` block cancels the jobs that have not started.

    Args:
        concurrency: The number of inference calls that can run in parallel.
    """

    def __init__(self, concurrency: int) -> None:
        # One extra thread, because two jobs often contend for the same model.
        self._pool = ContextThreadPool(concurrency + 1)
        self._max_pending_count = 8 * concurrency
        self._pending: set[Future[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit_job(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Schedule `function(*arguments)`. This may raise the exception of an earlier job."""
        self._pending.add(self._pool.submit(function, *arguments))
        self.wait_for_jobs(self._max_pending_count)

    def wait_for_jobs(self, max_pending_count: int = 0) -> None:
        """Block until at most `max_pending_count` jobs remain, and raise any job's exception."""
        while len(self._pending) > max_pending_count:
            finished, self._pending = wait(self._pending, return_when=FIRST_COMPLETED)
            for future in finished:
                future.result()


@contextmanager
def prefetch_items[T](
    items: Iterator[T], batch_size: int, queue_size: int = 1
) -> Iterator[Iterator[T]]:
    """Consume `items` in a background thread, which is joined when the block exits.

    Args:
        items: The iterator to run in the thread.
        batch_size: The number of items that pass between the threads at once.
        queue_size: The number of batches that may be buffered.

    Yields:
        An iterator over the same items, which also raises any exception that `items` raises.
    """
    queue: Queue[tuple[T, ...] | BaseException] = Queue(queue_size)

    def put_batches() -> None:
        with suppress(ShutDown):  # the consumer has left the block
            try:
                for batch in batched(items, batch_size, strict=False):
                    queue.put(batch)
            except BaseException as error:
                queue.put(error)
        queue.shutdown()

    def iterate_items() -> Iterator[T]:
        with suppress(ShutDown):  # the producer has finished
            while True:
                if isinstance(batch := queue.get(), BaseException):
                    raise batch
                yield from batch

    thread = threading.Thread(target=put_batches, daemon=True, context=copy_context())
    thread.start()
    try:
        yield iterate_items()
    finally:
        queue.shutdown(immediate=True)
        thread.join()
