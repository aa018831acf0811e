"""Features that are cached in a work directory, so that refitting runs no encoder again."""

import copyreg
import pickle
from dataclasses import replace
from functools import cache

from asdtool import Annotator, Settings
from asdtool.media.waveform import Waveform
from asdtool.pipeline.feature_extraction import extract_features
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore

_STORE = TemporaryStore()  # backs the arrays of all unpickled features


@cache
def load_models(model_name):
    return Annotator(model=model_name, threads=1).loaded_models


def load_cached(path, compute_value):
    """Return the value that is pickled at `path`, after computing it if the file does not exist."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(pickle.dumps(compute_value()))
        path.with_suffix(".part").replace(path)
    return pickle.loads(path.read_bytes())


def load_features(video_path, work_directory, model_name):
    """Return the `VideoFeatures` of a video. Their waveform has no samples."""

    def extract_without_samples():
        features = extract_features(video_path, load_models(model_name), Settings(), store)
        if not features.waveform:
            return features
        empty_waveform = Waveform(DiskBackedArray(store, 1), features.waveform.level)
        return replace(features, waveform=empty_waveform)

    with TemporaryStore() as store:
        cache_path = work_directory / model_name / f"{video_path.stem}.pickle"
        return load_cached(cache_path, extract_without_samples)


def _restore_array(width, runs):
    array = DiskBackedArray(_STORE, width)
    for start, rows in runs:
        array.write(start, rows)
    return array


def _reduce_array(array):
    runs = [(start, array.read(start, stop)) for start, stop in array.get_written_runs()]
    return _restore_array, (array.width, runs)


copyreg.pickle(DiskBackedArray, _reduce_array)
