"""`asdtool models`: list, download and verify model files, and clean the cache."""

from typing import Literal

import click

from asdtool.cli.base import BaseGroup
from asdtool.cli.options import add_settings_options
from asdtool.cli.terminal import print_output, show_progress
from asdtool.config import Settings
from asdtool.errors import ModelError
from asdtool.models.cache import clean_cache, get_download_directory
from asdtool.models.checkpoints import BUNDLED_MODEL_NAMES, get_bundled_checkpoint
from asdtool.models.model_set import ON_DEMAND_FILE_KEYS
from asdtool.models.registry import (
    PRETRAINED_FILES,
    PretrainedFile,
    fetch_pretrained_files,
    find_pretrained_file,
)
from asdtool.utils.files import get_cache_directory

type _FileStatus = Literal["ok", "damaged", "missing", "shipped"]


@click.group("models", cls=BaseGroup, invoke_without_command=True)
@click.pass_context
def models_command(context: click.Context) -> None:
    """List, download, verify and clean model files. Without a command, list them."""
    if context.invoked_subcommand is None:
        _print_models(Settings())


@models_command.command("list")
@add_settings_options("weights_dir")
def list_models(settings: Settings) -> None:
    """Print the status, licence and path of each model."""
    _print_models(settings)


@models_command.command("download")
@add_settings_options("weights_dir", "offline")
def download_models(settings: Settings) -> None:
    """Download the pretrained models that are missing."""
    files = PRETRAINED_FILES.values()
    with show_progress(counts_seconds=False) as progress:
        fetch_pretrained_files(files, settings, progress, required=files)
    _print_models(settings)


@models_command.command("verify")
@add_settings_options("weights_dir")
def verify_models(settings: Settings) -> None:
    """Check the SHA-256 digest of each pretrained model.

    The exit status is 1 if a file is corrupt, or if the default settings need a missing file.
    """
    if unusable_names := _print_models(settings):
        raise ModelError(
            f"Missing or corrupt models: {', '.join(unusable_names)}. Run: asdtool models download"
        )


@models_command.command("clean")
def clean_models() -> None:
    """Delete compiled models, training's face crops and unfinished downloads.

    Downloaded models are kept. The rest is made again when it is needed.
    """
    print_output(f"Deleted {clean_cache() / 1e6:,.1f} MB from {get_cache_directory()}")


def _print_models(settings: Settings) -> list[str]:
    """Print one line per model, and return the names of the corrupt and required missing ones."""
    unusable_names = []
    for name, file in PRETRAINED_FILES.items():
        status, location = _get_file_status(file, settings)
        _print_row(name, status, file.license, location)
        if status == "damaged" or (status == "missing" and name not in ON_DEMAND_FILE_KEYS):
            unusable_names.append(name)
    for name in BUNDLED_MODEL_NAMES:
        _print_row(name, "shipped", "MIT", str(get_bundled_checkpoint(name).path))
    return unusable_names


def _print_row(name: str, status: _FileStatus, license_name: str, location: str) -> None:
    print_output(f"{name:<17}{status:<9}{license_name:<12}{location}")


def _get_file_status(file: PretrainedFile, settings: Settings) -> tuple[_FileStatus, str]:
    """Return the status of `file`, and its path or the error message that names it."""
    try:
        path = find_pretrained_file(file, settings.weights_dir)
    except ModelError as error:
        return "damaged", str(error)
    if path is not None:
        return "ok", str(path)
    cached_path = get_download_directory() / file.file_name
    return "damaged" if cached_path.exists() else "missing", str(cached_path)
