"""Segments are embedded in the background, and the models are unloaded after long audio."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from asdtool.audio.segmentation import POWERSET_CLASSES
from asdtool.media.waveform import Waveform
from asdtool.models.backends.base import LazySession
from asdtool.models.metadata import SPEAKER_EMBEDDING_DIM
from asdtool.pipeline.speaker_extraction import SpeakerFeatureExtractor
from asdtool.timebase import SAMPLE_RATE, SEGMENTATION_WINDOW_TIMESTEPS, TIMESTEPS_PER_SECOND
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore


class FakeEmbedder:
    """Returns the mean of its samples, after `unblocked` is set."""

    def __init__(self):
        self.unblocked, self.load_count, self.call_count = threading.Event(), 0, 0
        self.session = LazySession(self._load_session)

    def _load_session(self):
        self.load_count += 1
        return lambda samples: np.full(SPEAKER_EMBEDDING_DIM, samples.mean())

    def embed_samples(self, samples):
        assert self.unblocked.wait(10)
        self.call_count += 1
        return self.session(samples)


class FakeSegmenter:
    """Reports the first local speaker as active wherever `speech_mask` is True."""

    def __init__(self, speech_mask):
        self._speech_mask = speech_mask
        self.session = LazySession(list)

    def predict_classes(self, _waveform, start_timestep):
        mask = self._speech_mask[start_timestep : start_timestep + SEGMENTATION_WINDOW_TIMESTEPS]
        class_indices = np.pad(mask, (0, SEGMENTATION_WINDOW_TIMESTEPS - len(mask))).astype(int)
        return np.eye(len(POWERSET_CLASSES))[class_indices]


@pytest.fixture
def embedder():
    return FakeEmbedder()


@pytest.fixture
def create_extractor(embedder):
    """A factory of extractors for a waveform in which each sample equals its time in seconds."""

    def create_extractor(seconds, speech_mask=None, replica_embedder=None):
        if speech_mask is None:
            speech_mask = np.ones(seconds * TIMESTEPS_PER_SECOND, bool)
        waveform = Waveform(DiskBackedArray(store, 1), level=0.1)
        waveform.samples.write(0, np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE)
        models, replica = (
            SimpleNamespace(
                backend=SimpleNamespace(concurrency=2),
                thread_count=2,
                speech_segmenter=FakeSegmenter(speech_mask),
                speaker_embedder=speaker_embedder,
            )
            for speaker_embedder in (embedder, replica_embedder)
        )
        models.create_replica = lambda: replica
        return SpeakerFeatureExtractor(waveform, models, is_audio_only=replica_embedder is not None)

    with TemporaryStore() as store:
        yield create_extractor


def assert_embeddings_match_segments(speech):
    center_seconds = speech.segments.bounds.mean(axis=1) / TIMESTEPS_PER_SECOND
    np.testing.assert_allclose(speech.embeddings[:, 0], center_seconds, atol=0.1)


@pytest.mark.parametrize(("seconds", "stays_loaded"), [(6, True), (90, False)])
def test_extractor_embeds_segments_in_background_and_unloads_after_long_audio(
    create_extractor, embedder, seconds, stays_loaded
):
    with create_extractor(seconds) as extractor:
        assert extractor.has_speech(0, 1)
        assert embedder.call_count == 0
        embedder.unblocked.set()
        speech = extractor.collect_features()
    assert_embeddings_match_segments(speech)
    assert embedder.load_count == 1
    embedder.session.load()
    assert embedder.load_count == (1 if stays_loaded else 2)


def test_extractor_balances_long_audio_only_input_between_two_replicas(create_extractor, embedder):
    replica_embedder = FakeEmbedder()
    embedder.unblocked.set()
    replica_embedder.unblocked.set()
    with create_extractor(90, replica_embedder=replica_embedder) as extractor:
        speech = extractor.collect_features()
    assert_embeddings_match_segments(speech)
    assert embedder.call_count + replica_embedder.call_count == len(speech.segments)
    assert abs(embedder.call_count - replica_embedder.call_count) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_has_speech_spans_windows_and_is_false_outside_audio(create_extractor, embedder, seed):
    embedder.unblocked.set()
    speech_mask = np.random.default_rng(seed).random(33 * TIMESTEPS_PER_SECOND) < 0.01
    with create_extractor(33, speech_mask) as extractor:
        for start in range(-100, len(speech_mask) + 100):
            expected = speech_mask[max(start, 0) : max(start + 69, 0)].any()
            assert extractor.has_speech(start, start + 69) == expected


def test_extractor_cancels_pending_embeddings_on_exception(create_extractor, embedder):
    with pytest.raises(KeyError), create_extractor(90):
        threading.Timer(0.2, embedder.unblocked.set).start()
        raise KeyError
    assert embedder.call_count <= 2
