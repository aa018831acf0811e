"""Matching of people across results, with their speaking statistics and shared names."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from asdtool.api.arguments import to_tuple
from asdtool.api.corrections import correct
from asdtool.api.outputs import export
from asdtool.config import PathLike, Settings, apply_overrides
from asdtool.errors import AsdError, InputError, OutputError, SettingsError
from asdtool.models.model_set import select_models
from asdtool.people.contact_sheet import MAX_TILE_COUNT, draw_contact_sheet
from asdtool.people.identities import LocalIdentity, ResultPeople, collect_result_people
from asdtool.people.loading import ErrorCallback, load_result_people
from asdtool.people.matching import (
    BUNDLED_THRESHOLDS,
    PRETRAINED_THRESHOLDS,
    assign_names,
    match_identities,
)
from asdtool.people.statistics import (
    CSV_COLUMNS,
    NamedPeople,
    Person,
    aggregate_people,
    build_table_rows,
    format_csv_lines,
)
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.pipeline.output_request import has_outdated_outputs
from asdtool.result import Result, is_generated_name
from asdtool.storage.backups import write_with_backup
from asdtool.storage.build_keys import record_people_output
from asdtool.storage.finder import find_results, load_result, remove_duplicates
from asdtool.storage.paths import is_output_name
from asdtool.storage.store import lock_result
from asdtool.utils.files import to_path
from asdtool.utils.logs import MessageCallback, forward_logs
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.vision.enrolment import read_enrolment
from asdtool.vision.face_clustering import EnrolledFace
from asdtool.vision.face_embedding import AppearanceEmbedder, FaceEmbedder

logger = logging.getLogger(__name__)

_MATCHING_SETTINGS = ("names", "model", "device", "threads", "offline", "weights_dir")
_SHEET_SUFFIXES = (".jpg", ".jpeg", ".png")
_CSV_HEADER_PREFIX = b"video,person,"


def _raise_error(error: AsdError) -> None:
    raise error


class Cast:
    """The people of several results, each under one name. `match_people` returns it.

    Attributes:
        people: The statistics of each person, in descending order of speaking time: `name`,
            `speech_seconds`, `share` (from 0 to 1), `turns`, `overlap_seconds`, `screen_seconds`,
            `videos` and `background`.
        untold_seconds: The duration of the speech that is not assigned to any person.
    """

    def __init__(self, named_people: list[NamedPeople]) -> None:
        self._named_people = named_people
        self.people: list[Person] = aggregate_people(named_people)
        self.untold_seconds = sum(people.unassigned_speech_seconds for people, _ in named_people)

    def table(self) -> dict[str, np.ndarray]:
        """Return the columns of the CSV as arrays, with one element for each video and person."""
        rows = list(build_table_rows(self._named_people))
        return {column: np.array([row[column] for row in rows]) for column in CSV_COLUMNS}

    def csv(self) -> str:
        """Return `table()` as CSV text with a header."""
        return "".join(format_csv_lines(self._named_people))

    def write_csv(self, path: PathLike, *, notify: MessageCallback | None = None) -> Path:
        """Write `csv()` as UTF-8. An edited or unrelated file at `path` is backed up first.

        Args:
            path: The output file.
            notify: Receives a warning if a file is backed up.

        Returns:
            `path`.

        Raises:
            OutputError: `path` cannot be written, or is a video, a result or another output.
        """
        path = to_path(path)
        validate_csv_path(path)
        with forward_logs(notify):
            text = "".join(format_csv_lines(self._named_people, path.parent))
            self._write_file(path, text.encode(errors="replace"))
        return path

    def write_sheet(self, path: PathLike, *, notify: MessageCallback | None = None) -> Path:
        """Write a contact sheet of every person who is not in the background.

        An edited or unrelated file at `path` is backed up first.

        Args:
            path: The output file, ending in `.jpg`, `.jpeg` or `.png`.
            notify: Receives a warning if a file is backed up, or the faces exceed one sheet.

        Returns:
            `path`.

        Raises:
            SettingsError: `path` has another suffix.
            OutputError: `path` cannot be written.
        """
        path = to_path(path)
        validate_sheet_path(path)
        people = [person for person in self.people if not person.background]
        with forward_logs(notify):
            if (tile_count := sum(len(person.appearances) for person in people)) > MAX_TILE_COUNT:
                logger.warning(
                    "%s shows the first %d of %d faces.", path, MAX_TILE_COUNT, tile_count
                )
            _, image = cv2.imencode(path.suffix, draw_contact_sheet(people))
            self._write_file(path, image.tobytes())
        return path

    def named(self, result: Result, *, notify: MessageCallback | None = None) -> Result:
        """Apply the shared names to one result, in memory.

        Args:
            result: One of the results that were matched, unchanged since.
            notify: Receives each notice as one line of text.

        Returns:
            The result with the renames and merges recorded as corrections.

        Raises:
            InputError: `result` was not matched, or its people have changed since.
        """
        with forward_logs(notify):
            return _apply_names(result, self._named_people)

    def apply(
        self, *, notify: MessageCallback | None = None, on_error: ErrorCallback = _raise_error
    ) -> list[Path]:
        """Store the shared names in the result files, and rewrite their unedited timelines.

        Args:
            notify: Receives each notice or warning as one line of text.
            on_error: Called with the `AsdError` of each result that cannot be updated. The default
                raises it. If it returns, the other results are still updated.

        Returns:
            The paths of the result files that changed.

        Raises:
            SettingsError: A result was passed to `match_people` as an object, not as a path.
        """
        if any(people.result_path is None for people, _ in self._named_people):
            raise SettingsError(
                "Cast.apply requires stored results. For a result in memory, use Cast.named."
            )
        changed_paths = []
        for people, names in self._named_people:
            current_names = [identity.name for identity in people.identities]
            is_changed = list(names) != current_names
            # A killed run may have stored the names without rewriting the other outputs.
            if (path := people.result_path) and (is_changed or has_outdated_outputs(path)):
                try:
                    with forward_logs(notify), lock_result(path):
                        result = _apply_names(load_result(path), [(people, names)])
                        export(result, formats="json" if is_changed else (), stored=path)
                    changed_paths += [path] * is_changed
                except (InputError, OutputError, SettingsError) as error:
                    named_error = type(error)(f"{path}: the names were not stored. {error}")
                    named_error.__cause__ = error
                    on_error(named_error)
        return changed_paths

    def _write_file(self, path: Path, content: bytes) -> None:
        """Write `path`, and let each result withdraw it when one of its names is replaced."""
        with write_with_backup(path := path.resolve()) as temporary_path:
            temporary_path.write_bytes(content)
        for people, names in self._named_people:
            if people.result_path:
                assigned_names = [name for name in names if not is_generated_name(name)]
                record_people_output(people.result_path, path, assigned_names)


def match_people(
    results: Result | PathLike | Iterable[Result | PathLike],
    settings: Settings | None = None,
    *,
    progress: ProgressCallback = ignore_progress,
    notify: MessageCallback | None = None,
    on_error: ErrorCallback = _raise_error,
    **overrides: Any,
) -> Cast:
    """Match the people of several results by face and speaker embeddings. No output is written.

    Args:
        results: Results, paths of result files or of their videos, or directories to search.
            A few frames and seconds of audio are decoded from each video.
        settings: The models and resources to use. None: the defaults.
        progress: Called with `(stage, completed, total)`.
        notify: Receives each notice or warning as one line of text.
        on_error: Called with the `AsdError` of each unusable input. The default raises it. If it
            returns, an unreadable result is skipped, and the people of an unreadable video are
            matched only by the names that the user assigned.
        **overrides: Replacements for these fields of `settings`: `names` (a directory of
            enrolment photos), `model`, `device`, `threads`, `offline` and `weights_dir`.

    Returns:
        The matched people.

    Raises:
        SettingsError: An argument has the wrong type, or an override is invalid.
        InputError: An enrolment photo is unusable.
        ModelError: A model cannot be loaded.
    """
    settings = apply_overrides(Settings() if settings is None else settings, overrides)
    if unused_names := overrides.keys() - _MATCHING_SETTINGS:
        raise SettingsError(
            f"{min(unused_names)} is a setting of the analysis, not of match_people."
        )
    with forward_logs(notify):
        inputs = _expand_inputs(to_tuple(results, Result | str | os.PathLike, "results"), on_error)
        models = LoadedModels(select_models(settings), settings)
        detector, embedder = models.face_detector, models.face_embedder
        enrolled_faces = (
            read_enrolment(settings.names, detector, embedder) if settings.names else []
        )
        people_by_result = load_result_people(inputs, models, progress, on_error)
        return Cast(_match_and_name(people_by_result, embedder, enrolled_faces))


def validate_sheet_path(path: Path) -> None:
    """Raise `SettingsError` unless `path` has the suffix of a JPEG or PNG image."""
    if path.suffix.lower() not in _SHEET_SUFFIXES:
        raise SettingsError(f"{path}: a contact sheet's name must end in .jpg or .png.")


def validate_csv_path(path: Path) -> None:
    """Raise `OutputError` if `path` is a video or an output, as with `--csv *.asd.json`."""
    is_user_csv = path.suffix.lower() == ".csv" and not is_output_name(path.name)
    try:
        if path.exists() and not (
            path.is_file() and (is_user_csv or _is_empty_or_people_csv(path))
        ):
            raise OutputError(
                f"{path} was not replaced: it is not a table of people. Choose another name."
            )
    except OSError as error:
        raise OutputError(f"{path}: {error.strerror}.") from error


def _is_empty_or_people_csv(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_CSV_HEADER_PREFIX)) in (b"", _CSV_HEADER_PREFIX)


def _expand_inputs(items: Iterable[Any], on_error: ErrorCallback) -> list[Result | Path]:
    """Replace each directory and video with its result files, and remove duplicates."""
    unique_inputs: dict[object, Result | Path] = {}
    for item in items:
        if isinstance(item, Result):
            unique_inputs[item] = item
            continue
        path = to_path(item)
        try:
            for result_path in find_results(path):
                unique_inputs.setdefault(result_path.resolve(), result_path)
        except InputError as error:
            on_error(error)
    return remove_duplicates(unique_inputs.values())


def _match_and_name(
    people_by_result: list[ResultPeople], embedder: FaceEmbedder, enrolled_faces: list[EnrolledFace]
) -> list[NamedPeople]:
    """Cluster the identities of all results, and pair each result with its identities' names."""
    identities: list[LocalIdentity] = []
    index_pairs = []
    for people in people_by_result:
        offset = len(identities)
        index_pairs += [
            (first + offset, second + offset) for first, second in people.cannot_link_pairs
        ]
        identities += people.identities
    cannot_link_pairs = np.array(index_pairs, int).reshape(-1, 2)
    if isinstance(embedder, AppearanceEmbedder):
        thresholds, min_photo_similarity = BUNDLED_THRESHOLDS, BUNDLED_THRESHOLDS.face
    else:
        thresholds, min_photo_similarity = PRETRAINED_THRESHOLDS, embedder.same_person_similarity
    person_labels = match_identities(identities, cannot_link_pairs, thresholds)
    names = assign_names(
        identities, person_labels, cannot_link_pairs, enrolled_faces, min_photo_similarity
    )
    for name in sorted({face.name for face in enrolled_faces} - set(names)):
        logger.warning("No face matches the photo of %s.", name)
    names_by_identity = dict(zip(identities, names, strict=True))
    return [
        (people, [names_by_identity[identity] for identity in people.identities])
        for people in people_by_result
    ]


def _apply_names(result: Result, candidates: list[NamedPeople]) -> Result:
    """Correct `result` with the names of the candidate that has the same source and people."""
    summary = _summarize_identities(collect_result_people(result))
    for people, names in candidates:
        if people.source == result.source and _summarize_identities(people) == summary:
            rename, merge = _plan_renames_and_merges(people, names)
            return correct(result, rename=rename, merge=merge)
    raise InputError(f"The result of {result.source.path} is not one that was matched.")


def _summarize_identities(people: ResultPeople) -> list[tuple[str, object]]:
    return [(identity.name, identity.totals) for identity in people.identities]


def _plan_renames_and_merges(
    people: ResultPeople, names: Iterable[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the `rename` and `merge` arguments that give each identity its name in `names`.

    The merge target is the identity that already has the name, or else the first one. Visible
    identities come first.
    """
    local_names_by_name = defaultdict(list)
    for identity, name in zip(people.identities, names, strict=True):
        local_names_by_name[name].append(identity.name)
    rename: dict[str, str] = {}
    merge: dict[str, str] = {}
    for name, local_names in local_names_by_name.items():
        target = name if name in local_names else local_names[0]
        merge |= {local_name: target for local_name in local_names if local_name != target}
        if target != name:
            rename[target] = name
    return rename, merge
