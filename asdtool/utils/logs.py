"""Forwarding of asdtool's log records to a callback: the public `notify=`, or the CLI's stderr.

Modules log through `logging.getLogger(__name__)`. INFO and WARNING records are one-line messages
for the user, and DEBUG records are the diagnostics of `--verbose`. The active callbacks are held in
a context variable, so concurrent calls in different threads each receive only their own messages.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, override

type MessageCallback = Callable[[str], object]


class _Receiver(NamedTuple):
    callback: MessageCallback
    level: int


_receivers: ContextVar[tuple[_Receiver, ...]] = ContextVar("log_receivers", default=())


class _ForwardingHandler(logging.Handler):
    """Sends each record to the innermost receiver of the current context that accepts its level.

    Being always attached, it also keeps `logging.lastResort` from printing to stderr.
    """

    @override
    def emit(self, record: logging.LogRecord) -> None:
        for receiver in reversed(_receivers.get()):
            if record.levelno >= receiver.level:
                receiver.callback(self.format(record))
                return


_package_logger = logging.getLogger("asdtool")
_package_logger.addHandler(_ForwardingHandler())


class _LoggerOverride:
    """Reconfigures the package logger while any thread has a receiver, and then restores it.

    Propagation is disabled, because the root logger's handlers would print the records that only a
    receiver asked for. OpenVINO adds such a handler while it converts a model.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._original_level, self._original_propagate = logging.NOTSET, True

    @contextmanager
    def capture_level(self, level: int) -> Iterator[None]:
        """Enable the records of at least `level` during the block, without propagating them."""
        with self._lock:
            if not self._user_count:
                self._original_level = _package_logger.level
                self._original_propagate = _package_logger.propagate
            self._user_count += 1
            _package_logger.propagate = False
            _package_logger.setLevel(min(level, _package_logger.getEffectiveLevel()))
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    _package_logger.setLevel(self._original_level)
                    _package_logger.propagate = self._original_propagate


_logger_override = _LoggerOverride()


@contextmanager
def forward_logs(callback: MessageCallback | None, level: int = logging.INFO) -> Iterator[None]:
    """Pass each message of at least `level` that the block logs to `callback`.

    Blocks nest: a message goes only to the innermost block whose `level` it reaches. Messages from
    other threads arrive if the threads were started through `utils.concurrency`. Do not yield from
    a generator inside the block, because the callback would stay active in the consumer.

    Args:
        callback: Receives the text of each message. None leaves the enclosing callback active.
        level: The lowest `logging` level to forward.
    """
    if callback is None:
        yield
        return
    receivers = (*_receivers.get(), _Receiver(callback, level))
    with _logger_override.capture_level(level), _receivers.set(receivers):
        yield
