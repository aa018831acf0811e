import logging
import threading
from logging.handlers import BufferingHandler

from asdtool.utils.concurrency import ContextThreadPool, prefetch_items
from asdtool.utils.logs import forward_logs

logger = logging.getLogger("asdtool.example")


def test_forward_logs_sends_each_message_to_the_innermost_block_that_accepts_it():
    outer, inner = [], []
    with forward_logs(outer.append, logging.DEBUG):
        with forward_logs(inner.append), forward_logs(None):
            logger.debug("diagnostic")
            logger.info("100% of notices")
        logger.warning("after the inner block")
    logger.warning("after both blocks")
    assert (outer, inner) == (["diagnostic", "after the inner block"], ["100% of notices"])


def test_forward_logs_restores_the_logger_level():
    with forward_logs(print):
        assert logger.isEnabledFor(logging.INFO)
    assert logging.getLogger("asdtool").level == logging.NOTSET


def test_forward_logs_keeps_its_messages_from_root_handlers_and_ignores_the_root_level(monkeypatch):
    """OpenVINO's converter sets both on the root logger, while other threads go on logging."""
    messages, root_handler = [], BufferingHandler(capacity=10)
    monkeypatch.setattr(logging.root, "handlers", [root_handler])
    original_level = logging.root.level
    logging.root.setLevel(logging.INFO)
    with forward_logs(messages.append):
        logging.root.setLevel(logging.ERROR)
        logger.info("forwarded")
    logging.root.setLevel(original_level)
    logger.warning("propagated")
    assert messages == ["forwarded"]
    assert [record.getMessage() for record in root_handler.buffer] == ["propagated"]


def test_forward_logs_receives_messages_from_worker_threads():
    messages = []
    with forward_logs(messages.append):
        with ContextThreadPool(1) as pool:
            pool.submit(logger.info, "pool")
        with prefetch_items(map(logger.info, ["prefetch"]), batch_size=1) as items:
            list(items)
    assert messages == ["pool", "prefetch"]


def test_forward_logs_isolates_concurrent_callers():
    barrier = threading.Barrier(2, timeout=10)

    def collect_messages(name):
        messages = []
        with forward_logs(messages.append):
            barrier.wait()
            logger.info(name)
            barrier.wait()
        return messages

    with ContextThreadPool(2) as pool:
        assert list(pool.map(collect_messages, "ab")) == [["a"], ["b"]]
