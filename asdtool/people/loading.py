"""Parallel loading of results and their embeddings."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from asdtool.errors import AsdError, InputError
from asdtool.formats.source import locate_inputs, locate_source
from asdtool.people.face_sampling import FaceSamples, sample_faces
from asdtool.people.identities import ResultPeople, collect_result_people
from asdtool.people.speaker_sampling import sample_speakers
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.result import Result
from asdtool.storage.finder import load_result
from asdtool.utils.arrays import l2_normalize
from asdtool.utils.concurrency import ContextThreadPool
from asdtool.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)

type ErrorCallback = Callable[[AsdError], None]

_MAX_THREAD_COUNT = 8  # each holds a result and a decoder in memory


def load_result_people(
    inputs: Sequence[Result | Path],
    models: LoadedModels,
    progress: ProgressCallback,
    on_error: ErrorCallback,
) -> list[ResultPeople]:
    """Return the people of each input with their embeddings, in the order of `inputs`.

    Args:
        inputs: Results, or the paths of stored results.
        models: The face and speaker models.
        progress: Receives the number of completed inputs.
        on_error: Receives each error. If it returns, an unreadable result is omitted, and a result
            with an unreadable video is returned without embeddings.
    """
    video_errors: dict[ResultPeople, InputError] = {}

    def load_input(item: Result | Path) -> ResultPeople | InputError:
        try:
            result = item if isinstance(item, Result) else load_result(item)
        except InputError as error:
            return error
        if result.unreliable_speakers:
            logger.warning("%s: missing models made its speakers unreliable.", result.source.path)
        people = collect_result_people(result, None if isinstance(item, Result) else item)
        try:
            return _add_embeddings(people, result, models)
        except InputError as error:
            video_errors[people] = InputError(str(error))  # a traceback would keep `result` alive
            return people

    _ = models.speaker_embedder  # load it now, or each thread would load its own copy
    loaded, pool = [], ContextThreadPool(min(models.thread_count, _MAX_THREAD_COUNT))
    try:
        for completed_count, outcome in enumerate(pool.map(load_input, inputs), 1):
            if isinstance(outcome, ResultPeople):
                loaded.append(outcome)
            else:
                on_error(outcome)
            progress("Embedding faces and voices", completed_count, len(inputs))
    finally:
        pool.shutdown(cancel_futures=True)
    for people in loaded:
        if people in video_errors:
            on_error(video_errors[people])
    return loaded


def _add_embeddings(people: ResultPeople, result: Result, models: LoadedModels) -> ResultPeople:
    """Return `people` with thumbnails and embeddings sampled from the video of `result`."""
    if not people.identities:
        return people
    try:
        locate_source(result.source)
    except InputError as error:
        raise InputError(
            f"{result.source.path}: the analysed video is missing or has changed, so its people "
            "cannot be recognised. If it has moved, record its path with asdtool export --source."
        ) from error
    locate_inputs(result)
    transient_names = {identity.name for identity in people.identities if identity.is_transient}
    with ContextThreadPool(1) as pool:
        speaker_future = pool.submit(sample_speakers, result, models.speaker_embedder)
        faces = sample_faces(result, transient_names, models.face_detector, models.face_embedder)
    speakers = speaker_future.result()
    identities = []
    for identity in people.identities:
        face_samples = faces.get(identity.name, FaceSamples())
        speaker_embeddings = speakers.get(identity.name, [])
        logger.debug(
            "%s: embedded %d face views and %d speech windows of %s.",
            result.source.path,
            len(face_samples.embeddings),
            len(speaker_embeddings),
            identity.name,
        )
        identities.append(
            replace(
                identity,
                thumbnail=face_samples.select_thumbnail(),
                face_embedding=_pool_embeddings(face_samples.embeddings),
                speaker_embedding=_pool_embeddings(speaker_embeddings),
                sample_count=len(face_samples.embeddings) + len(speaker_embeddings),
            )
        )
    return replace(people, identities=identities)


def _pool_embeddings(embeddings: list[np.ndarray]) -> np.ndarray | None:
    return l2_normalize(np.sum(embeddings, axis=0)) if embeddings else None
