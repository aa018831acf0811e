"""Finding and downloading the pretrained files, against a server on loopback."""

import errno
import importlib
import logging
import os
import shutil
import socket
import ssl
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import constants as hub_constants
from support.model_hosts import (
    get_served_content,
    make_status_responder,
    redirect_pretrained_file,
    wait_for_shutdown,
)
from support.permissions import create_inaccessible_directory

from asdtool.cli.main import main
from asdtool.config import RuntimeConfig
from asdtool.errors import ModelError
from asdtool.models import download
from asdtool.models.cache import get_download_directory
from asdtool.models.registry import (
    PRETRAINED_FILES,
    HubFile,
    fetch_pretrained_file,
    fetch_pretrained_files,
)
from asdtool.utils.files import get_cache_directory
from asdtool.utils.logs import forward_logs

ONLINE_CONFIG = RuntimeConfig(offline=False)
AVA_CONTENT = get_served_content("ava")


def fetch_required_file(config=ONLINE_CONFIG, **options):
    return fetch_pretrained_file(PRETRAINED_FILES["ava"], config, **options)


def fetch_optional_file():
    """Return the cause of the failure, or None on success."""
    file = PRETRAINED_FILES["ava"]
    _, causes = fetch_pretrained_files([file], ONLINE_CONFIG)
    return causes.get(file)


def send_truncated_file(handler):
    handler.send_file(max_bytes=999)


def test_file_is_downloaded_once_with_progress(model_host):
    reports, messages = [], []
    with forward_logs(messages.append):
        for _ in range(2):
            path = fetch_required_file(progress=lambda *report: reports.append(report))
    assert (path.read_bytes(), model_host.requested_keys) == (AVA_CONTENT, ["ava"])
    assert len(messages) == 1
    assert reports[-1][1:] == (len(AVA_CONTENT),) * 2
    assert list(get_download_directory().iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
@pytest.mark.parametrize(("umask", "expected_mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_downloaded_file_mode_follows_umask(model_host, umask, expected_mode):
    original_umask = os.umask(umask)
    try:
        assert fetch_required_file().stat().st_mode & 0o777 == expected_mode
    finally:
        os.umask(original_umask)


def test_files_are_downloaded_concurrently(model_host):
    barrier = threading.Barrier(len(PRETRAINED_FILES), timeout=30)
    for key in PRETRAINED_FILES:
        model_host.responders[key] = [lambda handler: (barrier.wait(), handler.send_file())]
    paths, causes = fetch_pretrained_files(PRETRAINED_FILES.values(), ONLINE_CONFIG)
    assert (len(paths), causes, barrier.broken) == (len(PRETRAINED_FILES), {}, False)


def test_download_retries_busy_server_and_interrupted_connection(model_host, monkeypatch):
    delays = []
    monkeypatch.setattr(download, "sleep", delays.append)
    model_host.responders["ava"] = [
        make_status_responder(429, retry_after=7),
        make_status_responder(503, retry_after="soon"),
        send_truncated_file,
    ]
    assert fetch_required_file().read_bytes() == AVA_CONTENT
    assert delays == [7, 0.002, 0.004]


@pytest.mark.parametrize(
    ("responder", "cause", "request_count"),
    [
        (make_status_responder(404), "returned HTTP 404 Not Found", 1),
        (make_status_responder(502), "returned HTTP 502 Bad Gateway", 4),
        (make_status_responder(429, retry_after=3600), "returned HTTP 429 Too Many Requests", 1),
        (send_truncated_file, "connection to 127.0.0.1:.* was interrupted", 4),
        (lambda handler: handler.send_file(body=b"<html>Log in</html>"), "wrong checksum", 1),
    ],
)
def test_failed_download_reports_cause_and_leaves_no_file(
    model_host, responder, cause, request_count
):
    model_host.responders["ava"] = [responder] * 9
    with pytest.raises(ModelError, match=rf"{cause}.*pretrain_AVA\.model from http://127"):
        fetch_required_file()
    assert len(model_host.requested_keys) == request_count
    assert list(get_download_directory().iterdir()) == []


def send_first_chunk(handler):
    handler.send_file(max_bytes=download._CHUNK_BYTES)


def list_ranges(model_host):
    return [headers["Range"] for _, headers in model_host.requests]


def test_download_resumes_for_as_long_as_it_makes_progress(model_host, monkeypatch):
    monkeypatch.setattr(download, "_CHUNK_BYTES", 5000)
    model_host.responders["ava"] = [send_first_chunk] * 9
    assert fetch_required_file().read_bytes() == AVA_CONTENT
    assert list_ranges(model_host) == [None, *(f"bytes={n}-" for n in range(5000, 27_000, 5000))]


@pytest.mark.parametrize(
    ("partial_content", "responders", "expected_ranges"),
    [
        (None, [], ["bytes=16384-"]),
        (None, [lambda handler: handler.send_file(body=AVA_CONTENT)], ["bytes=16384-"]),
        (AVA_CONTENT, [], ["bytes=27000-"]),
        (b"<html>", [], ["bytes=6-", None]),
    ],
    ids=["resumed", "range ignored", "complete", "corrupt"],
)
def test_later_run_resumes_from_partial_file(
    model_host, partial_content, responders, expected_ranges
):
    model_host.responders["ava"] = [send_first_chunk, make_status_responder(403), *responders]
    assert "403" in fetch_optional_file()
    (partial_path,) = get_download_directory().iterdir()
    if partial_content:
        partial_path.write_bytes(partial_content)
    path = fetch_required_file()
    assert (path.read_bytes(), list_ranges(model_host)[2:]) == (AVA_CONTENT, expected_ranges)
    assert list(get_download_directory().iterdir()) == [path]


@pytest.fixture
def configure_hub(model_host, monkeypatch, tmp_path):
    """Move the file "ava" to the Hub. The returned function sets huggingface_hub's variables."""
    file = replace(PRETRAINED_FILES["ava"], origin=HubFile("ava/repo", "a/model.bin", "0" * 40))
    monkeypatch.setitem(PRETRAINED_FILES, "ava", file)

    def set_variables(**variables):
        endpoint = f"http://127.0.0.1:{model_host.server_port}"
        defaults = {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 0}
        for name, value in (defaults | variables).items():
            patch.setenv(name, str(value))
        importlib.reload(hub_constants)

    with pytest.MonkeyPatch.context() as patch:
        yield set_variables
    importlib.reload(hub_constants)


def test_hub_file_is_downloaded_from_hf_endpoint_anonymously(model_host, configure_hub):
    configure_hub(HF_TOKEN="secret", ASDTOOL_MIRROR="not used")
    assert fetch_required_file().read_bytes() == AVA_CONTENT
    ((path, headers),) = model_host.requests
    assert path == f"/ava/repo/resolve/{'0' * 40}/a/model.bin"
    assert set(headers) == {"Host", "User-Agent", "Accept-Encoding", "Accept", "Connection"}


def test_hf_hub_offline_allows_only_the_hub_cache(model_host, configure_hub, tmp_path):
    configure_hub(HF_HUB_OFFLINE=1)
    assert fetch_optional_file() == "HF_HUB_OFFLINE is set"
    cached_path = tmp_path / "models--ava--repo" / "snapshots" / ("0" * 40) / "a" / "model.bin"
    cached_path.parent.mkdir(parents=True)
    cached_path.write_bytes(AVA_CONTENT)
    assert (fetch_required_file().read_bytes(), model_host.requests) == (AVA_CONTENT, [])


def test_mirror_replaces_other_hosts_and_its_password_is_not_shown(model_host, monkeypatch):
    monkeypatch.setenv("ASDTOOL_MIRROR", "127.0.0.1/models")
    assert fetch_optional_file() == "ASDTOOL_MIRROR must start with https:// or http://"
    monkeypatch.setenv("ASDTOOL_MIRROR", f"http://ada:secret@127.0.0.1:{model_host.server_port}/m/")
    model_host.responders["ava"] = [make_status_responder(401)]
    messages = []
    with forward_logs(messages.append, logging.DEBUG), pytest.raises(ModelError) as error:
        fetch_required_file()
    assert "HTTP 401" in str(error.value) and "secret" not in f"{error.value}{messages}"
    assert fetch_required_file().read_bytes() == AVA_CONTENT
    path, headers = model_host.requests[-1]
    assert (path, headers["Authorization"]) == ("/m/pretrain_AVA.model", "Basic YWRhOnNlY3JldA==")


def test_download_stops_at_size_limit(model_host, monkeypatch):
    def send_endless_body(handler):
        handler.send_file(body=b"", headers={"Content-Length": 1 << 40})
        while True:
            handler.wfile.write(bytes(9999))

    monkeypatch.setattr(download, "_MAX_FILE_BYTES", 99_999)
    model_host.responders["ava"] = [send_endless_body]
    assert "wrong checksum" in fetch_optional_file()


def test_long_timeout_applies_only_to_required_file(model_host, monkeypatch):
    def send_delayed_file(handler):
        model_host.shutdown_event.wait(0.5)
        handler.send_file()

    monkeypatch.setattr(download, "_SHORT_TIMEOUT_SECONDS", 0)
    model_host.responders["ava"] = [send_delayed_file] * 2
    assert fetch_optional_file().endswith("timed out")
    assert fetch_required_file().read_bytes() == AVA_CONTENT


def test_download_times_out_when_server_stalls_midway(model_host, monkeypatch):
    def send_prefix_and_stall(handler):
        handler.send_file(max_bytes=20_000)
        wait_for_shutdown(handler)

    monkeypatch.setattr(download, "_LONG_TIMEOUT_SECONDS", 0.2)
    model_host.responders["ava"] = [send_prefix_and_stall]
    with pytest.raises(ModelError, match="timed out"):
        fetch_required_file()


def test_timed_out_url_is_skipped_during_cooldown(model_host, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(download, "_SHORT_TIMEOUT_SECONDS", 0.2)
        model_host.responders["ava"] = [wait_for_shutdown]
        assert fetch_optional_file().endswith("timed out")
    assert fetch_optional_file().endswith("timed out a few minutes ago")
    model_host.responders.clear()
    monkeypatch.setattr(download, "_TIMEOUT_COOLDOWN_SECONDS", 0)
    assert fetch_optional_file() is None


@pytest.mark.parametrize(("hangs", "cause"), [(True, "timed out"), (False, "not be resolved")])
def test_download_reports_hung_or_failed_dns_lookup(model_host, monkeypatch, hangs, cause):
    def raise_lookup_error(*_):
        model_host.shutdown_event.wait(None if hangs else 0)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", raise_lookup_error)
    monkeypatch.setattr(download, "_SHORT_TIMEOUT_SECONDS", 0.1 if hangs else 30)
    assert cause in fetch_optional_file()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_download_reports_untrusted_certificate(model_host, monkeypatch, tmp_path):
    pem_path, config_path = tmp_path / "self-signed.pem", tmp_path / "openssl.cnf"
    config_path.write_text("[req]\ndistinguished_name = req\n")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    path_options = ["-config", config_path, "-keyout", pem_path, "-out", pem_path]
    subprocess.run([*command.split(), *path_options], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_path)
    accept = model_host.get_request
    model_host.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    redirect_pretrained_file(monkeypatch, "ava", f"https://127.0.0.1:{model_host.server_port}")
    with pytest.raises(ModelError, match=r"certificate of 127.* is not trusted: self.signed"):
        fetch_required_file()


def test_proxy_failure_is_reported_and_logged_without_password(model_host, monkeypatch):
    monkeypatch.setenv("no_proxy", "elsewhere")
    monkeypatch.setenv("https_proxy", f"http://ada:secret@127.0.0.1:{model_host.server_port}")
    redirect_pretrained_file(monkeypatch, "ava", f"https://127.0.0.1:{model_host.server_port}")
    messages = []
    with forward_logs(messages.append, logging.DEBUG):
        assert fetch_optional_file().startswith("the proxy did not connect to 127.0.0.1")
        monkeypatch.setenv("https_proxy", "http://ada:secret@127.0.0.1:no-number")
        assert "secret" not in fetch_optional_file()
    assert messages and "secret" not in "".join(messages)


def test_download_reports_full_disk(model_host, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert "cannot be written: No space left" in fetch_optional_file()
    assert not list(get_download_directory().iterdir())


def test_nothing_is_requested_if_cache_is_unwritable(model_host):
    get_cache_directory().touch()
    assert "ASDTOOL_CACHE" in fetch_optional_file()
    assert not model_host.requested_keys


def test_corrupt_cached_file_is_downloaded_again(model_host):
    fetch_required_file().write_bytes(b"corrupt")
    assert fetch_required_file().read_bytes() == AVA_CONTENT


def test_weights_directory_takes_precedence_and_is_verified(model_host, tmp_path):
    (path := tmp_path / "pretrain_AVA.model").write_bytes(AVA_CONTENT)
    config = replace(ONLINE_CONFIG, weights_dir=tmp_path)
    assert (fetch_required_file(config), model_host.requested_keys) == (path, [])
    path.write_bytes(AVA_CONTENT[:-1])
    with pytest.raises(ModelError, match="wrong checksum"):
        fetch_required_file(config)


def test_unreadable_weights_directory_is_an_error_and_not_a_fallback(
    model_host, tmp_path, monkeypatch
):
    create_inaccessible_directory(monkeypatch, directory := tmp_path / "weights")
    with pytest.raises(ModelError, match="cannot be read: Permission denied"):
        fetch_required_file(replace(ONLINE_CONFIG, weights_dir=directory))
    assert not model_host.requested_keys


def test_models_command_downloads_available_files_and_verifies(model_host):
    def run_command(name):
        return CliRunner().invoke(main, ["models", name], env={"ASDTOOL_OFFLINE": "0"})

    def count_missing_files():
        return run_command("list").stdout.count("missing")

    assert (run_command("verify").exit_code, count_missing_files()) == (1, 7)
    model_host.responders["ava"] = [make_status_responder(403)]
    assert (run_command("download").exit_code, count_missing_files()) == (1, 1)
    assert run_command("verify").exit_code == 1
    assert (run_command("download").exit_code, run_command("verify").exit_code) == (0, 0)
    (talkset_path := get_download_directory() / PRETRAINED_FILES["talkset"].file_name).unlink()
    assert run_command("verify").exit_code == 0  # the default settings never download it
    talkset_path.touch()
    assert run_command("verify").exit_code == 1
