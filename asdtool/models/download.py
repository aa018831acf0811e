"""Concurrent, resumable downloads, with retries, timeouts and checksum verification.

`hf_hub_download` is not used even for Hugging Face: it buffers 10 MB at a time and deletes its
partial file, so it restarts a model of this size from zero.
"""

import hashlib
import logging
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from time import monotonic, sleep, time
from typing import override
from urllib.parse import urlsplit
from uuid import uuid4

import requests
from urllib3.exceptions import InvalidHeader, ProtocolError
from urllib3.util import Retry

from asdtool.utils.files import write_atomically
from asdtool.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)

_SHORT_TIMEOUT_SECONDS = 8  # for the first response; a dead primary name server alone takes 5 s
_LONG_TIMEOUT_SECONDS = 90
_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_RETRY_COUNT = 3
# A URL that timed out is skipped for this long, so that a loop over videos waits for it only once.
_TIMEOUT_COOLDOWN_SECONDS = 600
_POLL_SECONDS = 0.05
_CHUNK_BYTES = 1 << 14
_MAX_FILE_BYTES = 1 << 27


@dataclass(frozen=True)
class DownloadRequest:
    """A URL, the expected SHA-256 digest of its content, and the destination path."""

    url: str
    sha256: str
    path: Path

    @property
    def host(self) -> str:
        """The host name and port of `url`, without a mirror's credentials."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def partial_path(self) -> Path:
        """The bytes that have been received so far, from which a later run resumes."""
        return self.path.with_name(f".partial-{self.sha256[:12]}")

    @property
    def timeout_marker_path(self) -> Path:
        """An empty file whose modification time is that of the last timeout."""
        return self.path.with_name(f".timeout-{hashlib.sha256(self.url.encode()).hexdigest()[:12]}")


def download_files(
    files: Sequence[DownloadRequest], is_required: bool, progress: ProgressCallback
) -> dict[Path, str]:
    """Download `files` concurrently, and save each one whose checksum matches.

    Args:
        files: The requests. Their destinations must share one directory.
        is_required: Whether to use the long timeout, and to retry URLs that timed out recently.
        progress: Receives the number of downloaded bytes.

    Returns:
        The cause of each failure, by destination path.
    """
    directory = files[0].path.parent
    try:
        directory.mkdir(parents=True, exist_ok=True)
        probe_path = directory / f".trial-{uuid4().hex}"
        probe_path.touch()
        probe_path.unlink()
    except OSError as error:
        logger.debug("%s: cannot write to the download directory.", directory, exc_info=True)
        return {file.path: _describe_disk_error(directory, error) for file in files}
    causes = {
        file.path: f"{file.host} timed out a few minutes ago"
        for file in files
        if not is_required and _has_recent_timeout(file)
    }
    timeout_seconds = _LONG_TIMEOUT_SECONDS if is_required else _SHORT_TIMEOUT_SECONDS
    transfers = [_Transfer(file, timeout_seconds) for file in files if file.path not in causes]
    for transfer in _run_transfers(transfers, progress):
        if cause := _save_transfer(transfer):
            # No `exc_info`: a network exception can quote a proxy's password.
            logger.debug("%s: the download failed: %s.", transfer.request.path.name, cause)
            causes[transfer.request.path] = cause
    return causes


class _Transfer(threading.Thread):
    """Downloads one file into memory, starting from the partial file and extending it.

    The partial file needs no lock, because concurrent runs write the same bytes at the same
    offsets, and a wrong checksum discards it. The caller enforces `deadline`, because the timeouts
    of `requests` do not cover DNS lookups.
    """

    def __init__(self, request: DownloadRequest, timeout_seconds: float) -> None:
        super().__init__(daemon=True)
        self.request = request
        self.deadline = monotonic() + timeout_seconds  # for the next chunk
        self.content = bytearray()
        self.content_length = 0  # from the response header
        self.error: Exception | None = None
        self.is_cancelled = False

    @property
    def is_verified(self) -> bool:
        return hashlib.sha256(self.content).hexdigest() == self.request.sha256

    @override
    def run(self) -> None:
        with suppress(OSError):
            self.content = bytearray(self.request.partial_path.read_bytes())
        is_resumed = bool(self.content)
        self._read_with_retries()
        if is_resumed and not (self.error or self.is_cancelled or self.is_verified):
            self.content = bytearray()  # the earlier run may have received an error page
            self._read_with_retries()

    def _read_with_retries(self) -> None:
        attempt_index, max_length = 0, len(self.content)
        while True:
            try:
                self._read_response()
                return
            except Exception as error:  # any exception becomes this file's failure cause
                if len(self.content) > max_length:  # only attempts without progress are limited
                    attempt_index, max_length = 0, len(self.content)
                delay = _get_retry_delay_seconds(error, attempt_index)
                if delay is None or monotonic() + delay > self.deadline or self.is_cancelled:
                    self.error = error
                    return
            attempt_index += 1
            sleep(delay)

    def _read_response(self) -> None:
        headers = {"Accept-Encoding": "identity"}  # a range counts the encoded bytes
        if self.content:
            headers["Range"] = f"bytes={len(self.content)}-"
        with requests.get(
            self.request.url, headers=headers, stream=True, timeout=_LONG_TIMEOUT_SECONDS
        ) as response:
            if self.content and response.status_code == HTTPStatus.RANGE_NOT_SATISFIABLE:
                return
            response.raise_for_status()
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                self.content = bytearray()
            self.content_length = len(self.content) + int(response.headers.get("Content-Length", 0))
            for chunk in response.iter_content(_CHUNK_BYTES):
                self._append_chunk(chunk)
                self.deadline = monotonic() + _LONG_TIMEOUT_SECONDS
                if self.is_cancelled or len(self.content) > _MAX_FILE_BYTES:
                    return

    def _append_chunk(self, chunk: bytes) -> None:
        path = self.request.partial_path
        # Saving the complete file reports any disk error.
        with suppress(OSError), path.open("r+b" if self.content else "wb") as file:
            file.seek(len(self.content))
            file.write(chunk)
        self.content += chunk


def _get_retry_delay_seconds(error: Exception, attempt_index: int) -> float | None:
    """Return the exponential backoff, or None if `error` is permanent or no retry is left."""
    if attempt_index >= _MAX_RETRY_COUNT:
        return None
    delay = _INITIAL_BACKOFF_SECONDS * 2**attempt_index
    if isinstance(error, requests.HTTPError) and error.response is not None:
        if error.response.status_code != 429 and error.response.status_code < 500:
            return None
        with suppress(KeyError, InvalidHeader):
            return max(delay, Retry().parse_retry_after(error.response.headers["Retry-After"]))
        return delay
    return delay if _is_caused_by(error, ProtocolError) else None


def _run_transfers(transfers: list[_Transfer], progress: ProgressCallback) -> Iterator[_Transfer]:
    """Start `transfers`, and yield each when it completes, fails or misses its deadline."""
    running, is_announced = list(transfers), False
    try:
        for transfer in running:
            transfer.start()
        while running:
            running[0].join(_POLL_SECONDS)
            finished = [
                transfer
                for transfer in running
                if not transfer.is_alive() or monotonic() > transfer.deadline
            ]
            if received_bytes := sum(len(transfer.content) for transfer in transfers):
                if not is_announced:
                    directory = transfers[0].request.path.parent
                    logger.info("Downloading models, once, into %s", directory)
                    is_announced = True
                total_bytes = sum(transfer.content_length for transfer in transfers)
                progress("Downloading models", received_bytes, max(received_bytes, total_bytes))
            for transfer in finished:
                transfer.is_cancelled = transfer.is_alive()
                running.remove(transfer)
                yield transfer
    finally:
        for transfer in running:
            transfer.is_cancelled = True


def _save_transfer(transfer: _Transfer) -> str | None:
    """Verify and write the downloaded content. Return the failure cause, or None on success."""
    request, error = transfer.request, transfer.error
    if transfer.is_cancelled or _is_caused_by(error, TimeoutError):
        with suppress(OSError):
            request.timeout_marker_path.touch()
        return f"{request.host} timed out"
    if error is not None:
        return _describe_network_error(request.host, error)
    with suppress(OSError):
        request.partial_path.unlink()
    if not transfer.is_verified:
        return f"{request.host} sent a file with a wrong checksum"
    try:
        with write_atomically(request.path) as temporary_path:
            temporary_path.write_bytes(transfer.content)
    except OSError as disk_error:
        logger.debug("%s: cannot save the download.", request.path, exc_info=True)
        return _describe_disk_error(request.path.parent, disk_error)
    return None


def _has_recent_timeout(request: DownloadRequest) -> bool:
    with suppress(OSError):
        return abs(time() - request.timeout_marker_path.stat().st_mtime) < _TIMEOUT_COOLDOWN_SECONDS
    return False


def _walk_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and then its causes. `requests` wraps the root cause several times."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_caused_by(error: BaseException | None, cause_type: type[BaseException]) -> bool:
    return any(isinstance(cause, cause_type) for cause in _walk_exception_chain(error))


def _describe_network_error(host: str, error: Exception) -> str:
    *_, root_cause = _walk_exception_chain(error)
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"{host} returned HTTP {error.response.status_code} {error.response.reason}".strip()
    if isinstance(root_cause, ssl.SSLCertVerificationError):
        return (
            f"the certificate of {host} is not trusted: {root_cause.verify_message}; "
            "behind a proxy, set REQUESTS_CA_BUNDLE to its certificate"
        )
    # Other exceptions can quote a proxy URL with its password, and results store this text.
    safe_text = str(root_cause) if type(root_cause) is OSError else type(root_cause).__name__
    detail = getattr(root_cause, "strerror", None) or safe_text
    if isinstance(error, requests.exceptions.ProxyError):
        return f"the proxy did not connect to {host}: {detail}"
    if isinstance(root_cause, socket.gaierror):
        return f"the host name {host} could not be resolved"
    if _is_caused_by(error, ProtocolError):
        return f"the connection to {host} was interrupted"
    return f"{host} cannot be reached: {detail}"


def _describe_disk_error(directory: Path, error: OSError) -> str:
    return (
        f"{directory} cannot be written: {error.strerror}; set ASDTOOL_CACHE to another directory"
    )
