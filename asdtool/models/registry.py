"""The pretrained model files. Each is sought in `weights_dir`, then in the cache, then online."""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

lazy from huggingface_hub import hf_hub_url, is_offline_mode, try_to_load_from_cache

from asdtool.config import RuntimeConfig
from asdtool.errors import ModelError
from asdtool.models.cache import get_download_directory
from asdtool.models.metadata import is_model_file
from asdtool.utils.files import compute_sha256, write_atomically
from asdtool.utils.progress import ProgressCallback, ignore_progress
lazy from asdtool.models.download import DownloadRequest, download_files

_LR_ASD_URL = (
    "https://raw.githubusercontent.com/Junhua-Liao/LR-ASD/"
    "1b6dcd2d8fc2895683de6508ec6294ec47d388ca/weight"
)
_YUNET_URL = (
    "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train/"
    "0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx"
)
_FACE_EMBEDDER_URL = (
    "https://storage.openvinotoolkit.org/repositories/open_model_zoo/"
    "2023.0/models_bin/1/face-reidentification-retail-0095/FP16"
)
_SPEAKER_EMBEDDER_URL = (
    "https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0"
)


class HubFile(NamedTuple):
    """A file on the Hugging Face Hub. The fields are arguments of huggingface_hub's functions."""

    repo_id: str
    filename: str
    revision: str


@dataclass(frozen=True)
class PretrainedFile:
    """A third-party model file.

    Attributes:
        file_name: Its name in `weights_dir` and in the cache.
        sha256: Its expected hexadecimal digest.
        origin: The file on the Hub, or else the URL of the remote directory that contains it.
        license: Its SPDX licence identifier.
    """

    file_name: str
    sha256: str
    origin: HubFile | str
    license: str

    @property
    def url(self) -> str:
        """The download URL. `HF_ENDPOINT` replaces the Hub, and `ASDTOOL_MIRROR` other hosts."""
        if isinstance(self.origin, HubFile):
            return hf_hub_url(**self.origin._asdict())
        return f"{(os.environ.get('ASDTOOL_MIRROR') or self.origin).rstrip('/')}/{self.file_name}"


PRETRAINED_FILES = {
    "talkset": PretrainedFile(
        "finetuning_TalkSet.model",
        "6b4ef53694e874e96cf630198dc479c78aebb3993bbf166aee3d926dfe7d9342",
        _LR_ASD_URL,
        "MIT",
    ),
    "ava": PretrainedFile(
        "pretrain_AVA.model",
        "85e6c77fc981595234790d1e128ebb60352d37726b2445e0ef8891e2512fe9e3",
        _LR_ASD_URL,
        "MIT",
    ),
    "yunet": PretrainedFile(
        "yunet_n_dynamic.onnx",
        "104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12",
        _YUNET_URL,
        "Apache-2.0",
    ),
    "identity": PretrainedFile(
        "face-reidentification-retail-0095.xml",
        "ce53d2c9c08c0bd1c1660fb8a5b6d0e3e4ec19eb92f1036d2d83a85e83082dce",
        _FACE_EMBEDDER_URL,
        "Apache-2.0",
    ),
    "identity-weights": PretrainedFile(
        "face-reidentification-retail-0095.bin",
        "241229ca3d206321868d46ce74a3c0b06c49cea58db7dc70b2e842ff287545d1",
        _FACE_EMBEDDER_URL,
        "Apache-2.0",
    ),
    "segmentation": PretrainedFile(
        "pyannote-segmentation-3.0.onnx",
        "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
        HubFile(
            "onnx-community/pyannote-segmentation-3.0",
            "onnx/model.onnx",
            "733a93b6473d019a773298e08cefa686894b1854",
        ),
        "MIT",
    ),
    "voices": PretrainedFile(
        "campplus_cn_en_common.pt",
        "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
        _SPEAKER_EMBEDDER_URL,
        "Apache-2.0",
    ),
}
# Needed only to train the frame detector.
IMAGENET_FILE = PretrainedFile(
    "resnet18.a1_in1k.safetensors",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    HubFile(
        "timm/resnet18.a1_in1k", "model.safetensors", "491b427b45c94c7fb0e78b5474cc919aff584bbf"
    ),
    "Apache-2.0",
)


class ModelUnavailableError(ModelError):
    """A required pretrained file is not on disk and cannot be downloaded."""


def get_package_file(package: str, *parts: str) -> Path:
    """Return the data file at the relative path `parts` in `package`, without importing it.

    Raises:
        ModelError: The package or the file is not installed.
    """
    spec = find_spec(package)
    directories = (spec.submodule_search_locations or []) if spec else []
    for directory in directories:
        if (path := Path(directory, *parts)).is_file():
            return path
    raise ModelError(f"{'/'.join((package, *parts))} is missing: reinstall asdtool.")


def find_pretrained_file(file: PretrainedFile, weights_dir: Path | None) -> Path | None:
    """Return the verified copy of `file` in `weights_dir` or else the cache, or None.

    Raises:
        ModelError: `weights_dir` is missing or unreadable, or its copy has the wrong checksum.
    """
    if weights_dir is not None:
        if is_model_file(path := weights_dir / file.file_name):
            if compute_sha256(path) != file.sha256:
                raise ModelError(f"{path}: wrong checksum; it is truncated or a different file.")
            return path
        if not weights_dir.is_dir():
            raise ModelError(f"{weights_dir}: no such directory of model files.")
    path = get_download_directory() / file.file_name
    return path if path.is_file() and compute_sha256(path) == file.sha256 else None


def fetch_pretrained_files(
    files: Collection[PretrainedFile],
    config: RuntimeConfig,
    progress: ProgressCallback = ignore_progress,
    required: Collection[PretrainedFile] = (),
) -> tuple[dict[PretrainedFile, Path], dict[PretrainedFile, str]]:
    """Find `files` on disk, and download the missing ones unless `config.offline` is set.

    Args:
        files: The files to fetch.
        config: Supplies `weights_dir` and `offline`.
        progress: Receives the number of downloaded bytes.
        required: The subset of `files` that has no fallback. If one of them must be downloaded,
            the long timeout applies.

    Returns:
        The verified path of each available file, and the failure cause of each other file.

    Raises:
        ModelUnavailableError: A `required` file is unavailable.
    """
    paths = _find_pretrained_files(files, config.weights_dir)
    missing_files = [file for file in files if file not in paths]
    causes = dict.fromkeys(missing_files, "offline mode is on")
    if missing_files and not config.offline:
        failures = _download_pretrained_files(missing_files, required, progress)
        # A concurrent run may have fetched a file, and on Windows its lock then fails our rename.
        paths |= _find_pretrained_files(missing_files, None)
        causes = {
            file: failures.get(file, "it was deleted after the download")
            for file in missing_files
            if file not in paths
        }
    if unavailable_files := [file for file in required if file in causes]:
        cause = "; ".join(dict.fromkeys(causes[file] for file in unavailable_files))
        sources = ", ".join(f"{file.file_name} from {file.url}" for file in unavailable_files)
        sources = re.sub(r"//[^/]*@", "//", sources)  # a mirror's credentials
        raise ModelUnavailableError(
            f"Models are missing and were not downloaded ({cause}). "
            f"Save them under these names in a directory for --weights-dir: {sources}"
        )
    return paths, causes


def fetch_pretrained_file(
    file: PretrainedFile, config: RuntimeConfig, progress: ProgressCallback = ignore_progress
) -> Path:
    """Return the verified path of one required `file`, as `fetch_pretrained_files` finds it."""
    paths, _ = fetch_pretrained_files([file], config, progress, required=[file])
    return paths[file]


def _download_pretrained_files(
    files: Collection[PretrainedFile],
    required: Collection[PretrainedFile],
    progress: ProgressCallback,
) -> dict[PretrainedFile, str]:
    """Put `files` into the cache, and return the cause of each failure."""
    requests, causes = {}, {}
    for file in files:
        path = get_download_directory() / file.file_name
        if isinstance(file.origin, HubFile):
            if _copy_from_hub_cache(file.origin, file.sha256, path):
                continue
            if is_offline_mode():
                causes[file] = "HF_HUB_OFFLINE is set"
                continue
        if not file.url.lower().startswith(("https://", "http://")):
            variable = "HF_ENDPOINT" if isinstance(file.origin, HubFile) else "ASDTOOL_MIRROR"
            causes[file] = f"{variable} must start with https:// or http://"
            continue
        requests[file] = DownloadRequest(file.url, file.sha256, path)
    if requests:
        is_required = any(file in required for file in requests)
        failures = download_files(list(requests.values()), is_required, progress)
        causes |= {file: failures[r.path] for file, r in requests.items() if r.path in failures}
    return causes


def _copy_from_hub_cache(hub_file: HubFile, sha256: str, path: Path) -> bool:
    """Copy a file that another tool has downloaded to `path`, and return whether that worked."""
    with suppress(OSError):
        cached_path = try_to_load_from_cache(**hub_file._asdict())
        if isinstance(cached_path, str) and compute_sha256(Path(cached_path)) == sha256:
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path:
                shutil.copyfile(cached_path, temporary_path)
            return True
    return False


def _find_pretrained_files(
    files: Collection[PretrainedFile], weights_dir: Path | None
) -> dict[PretrainedFile, Path]:
    return {file: path for file in files if (path := find_pretrained_file(file, weights_dir))}
