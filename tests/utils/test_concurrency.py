import itertools
import threading

import pytest

from asdtool.utils.concurrency import prefetch_items


@pytest.mark.parametrize("item_count", [0, 1, 4, 7])
def test_prefetch_items_preserves_order(item_count):
    with prefetch_items(iter(range(item_count)), batch_size=2) as items:
        assert list(items) == list(range(item_count))


def test_prefetch_items_raises_the_producer_exception_after_earlier_batches():
    def generate_items():
        yield from range(4)
        raise KeyError("producer")

    with prefetch_items(generate_items(), batch_size=2) as items:
        assert list(itertools.islice(items, 4)) == [0, 1, 2, 3]
        with pytest.raises(KeyError, match="producer"):
            next(items)


def test_prefetch_items_stops_an_endless_producer_on_exit():
    threads_before, counter = set(threading.enumerate()), itertools.count()
    with prefetch_items(counter, batch_size=2, queue_size=3) as items:
        assert next(items) == 0
    assert set(threading.enumerate()) <= threads_before
    assert next(counter) <= 2 * (1 + 3 + 1)  # batches: consumed, queued and being put
