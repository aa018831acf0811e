"""Evaluation of one checkpoint as in the LR-ASD paper: whole tracks, without post-processing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asdtool.audio.features import compute_mfcc
from asdtool.config import Settings
from asdtool.datasets.preprocessed_ava import read_preprocessed_ava
from asdtool.errors import InputError, SettingsError
from asdtool.evaluation.clips import (
    MAX_CLIP_FRAMES,
    LabeledClip,
    extract_video_clips,
    read_preprocessed_clips,
)
from asdtool.evaluation.inputs import select_labeled_videos
from asdtool.evaluation.metrics import (
    ScoredFaces,
    compute_model_cost,
    compute_track_seconds,
    count_faces_per_frame,
)
from asdtool.evaluation.options import EvaluationOptions
from asdtool.evaluation.report import EvaluationReport
from asdtool.formats.timelines import is_timeline
from asdtool.models.architectures.layers import get_conv_units
from asdtool.models.architectures.lr_asd import LR_ASD_MFCC_COUNT
from asdtool.models.architectures.serialization import load_network
from asdtool.models.backends.torch_backend import prepare_device
from asdtool.models.checkpoints import Checkpoint, resolve_checkpoint
from asdtool.models.metadata import CONTEXT_TIMESTEPS
from asdtool.pipeline.label_pairing import pair_labels
from asdtool.timebase import MFCC_FRAMES_PER_TIMESTEP, SAMPLE_RATE, TIMESTEPS_PER_SECOND
from asdtool.utils.progress import ProgressCallback, ignore_progress

_ENCODER_CHUNK_FRAMES = 50  # the visual encoder's activations take megabytes per frame
_MFCC_WINDOW_SECONDS = 0.025  # at 25 fps


class ClipSource(NamedTuple):
    """One video: its path, the frame count of each labelled track, and a loader of its clips."""

    video: Path
    track_lengths: list[int]
    load_clips: Callable[[], Iterable[LabeledClip]]


def compute_clip_mfcc(samples: np.ndarray, frame_count: int, frame_rate: float) -> np.ndarray:
    """Return (4 * frame_count, 13) MFCCs of `samples`, as the LR-ASD authors compute them.

    The window and the hop scale inversely with `frame_rate`. If `samples` is too short, the MFCC
    frames repeat from the start.
    """
    window_seconds = _MFCC_WINDOW_SECONDS * TIMESTEPS_PER_SECOND / frame_rate
    hop_seconds = 1 / (MFCC_FRAMES_PER_TIMESTEP * frame_rate)
    window_samples, hop_samples = (
        int(seconds * SAMPLE_RATE + 0.5) for seconds in (window_seconds, hop_seconds)
    )
    mfcc = compute_mfcc(samples if len(samples) else np.zeros(1), window_samples, hop_samples)
    shape = (MFCC_FRAMES_PER_TIMESTEP * frame_count, LR_ASD_MFCC_COUNT)
    return np.resize(mfcc[:, :LR_ASD_MFCC_COUNT], shape)


class PaperScorer:
    """Scores clips with an LR-ASD `checkpoint` in 32-bit torch, on `settings.device`."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._device = prepare_device(settings)
        self._network = load_network(checkpoint.path).to(self._device)
        for unit in get_conv_units(self._network):
            unit.freeze()
        self._threshold = settings.threshold

    def score_video(
        self, clips: Iterable[LabeledClip], input_lengths: Sequence[int] = ()
    ) -> tuple[ScoredFaces, dict[int, ScoredFaces]]:
        """Score the `clips` of one video.

        Returns:
            The faces scored with each clip as one input, and the same faces scored in chunks of
            each of `input_lengths` frames.
        """
        columns = [
            (clip.times, clip.speaking, clip.widths, self.score_clip(clip, input_lengths))
            for clip in clips
        ]
        times, speaking, widths, clip_scores = zip(*columns, strict=True)
        whole_clip_scores, *chunked_scores = np.concatenate(clip_scores, axis=1)
        faces = ScoredFaces(
            labels=np.concatenate(speaking),
            scores=whole_clip_scores,
            predictions=whole_clip_scores >= self._threshold,
            is_matched=np.ones(len(whole_clip_scores), bool),
            faces_per_frame=count_faces_per_frame(times),
            widths=np.concatenate(widths),
            track_seconds=compute_track_seconds(times),
        )
        return faces, {
            length: replace(faces, scores=scores, predictions=scores >= self._threshold)
            for length, scores in zip(input_lengths, chunked_scores, strict=True)
        }

    @torch.inference_mode()
    def score_clip(self, clip: LabeledClip, input_lengths: Sequence[int] = ()) -> np.ndarray:
        """Return (1 + len(input_lengths), frames) probabilities of speaking.

        The first row scores `clip` as one input, and each further row scores it in chunks of one of
        `input_lengths` frames.
        """
        frame_count, input_size = len(clip.crops), self._network.shape.input_size
        # Resize on the CPU, because MPS pools only to a size that divides the input size.
        crops = functional.adaptive_avg_pool2d(torch.from_numpy(clip.crops).float(), input_size)
        crops = crops.to(self._device)
        mfcc = torch.from_numpy(compute_clip_mfcc(clip.samples, frame_count, clip.frame_rate))
        mfcc = mfcc.float().to(self._device).unflatten(0, (frame_count, MFCC_FRAMES_PER_TIMESTEP))
        rows = [self._score_chunks(crops, mfcc, length) for length in (frame_count, *input_lengths)]
        return torch.stack(rows).cpu().numpy()

    def _score_chunks(self, crops: Tensor, mfcc: Tensor, chunk_length: int) -> Tensor:
        scores, start = [], 0
        while start < len(crops):
            chunk_length = min(chunk_length, len(crops) - start)
            batch_size = max(min(_ENCODER_CHUNK_FRAMES, len(crops) - start) // chunk_length, 1)
            stop = start + batch_size * chunk_length
            embeddings = self._encode_crops(
                crops[start:stop].unflatten(0, (batch_size, chunk_length))
            )
            logits, _ = self._network.classify_embeddings(
                embeddings, mfcc[start:stop].reshape(batch_size, -1, LR_ASD_MFCC_COUNT)
            )
            scores.append(logits.softmax(dim=2)[..., 1].flatten())
            start = stop
        return torch.cat(scores)

    def _encode_crops(self, crops: Tensor) -> Tensor:
        """Run the visual encoder on overlapping chunks, which is equivalent to a single pass."""
        embeddings = []
        for start in range(0, crops.shape[1], _ENCODER_CHUNK_FRAMES):
            left_context = min(start, CONTEXT_TIMESTEPS)
            stop = start + _ENCODER_CHUNK_FRAMES + CONTEXT_TIMESTEPS
            with_context = self._network.visual(crops[:, start - left_context : stop])
            embeddings.append(with_context[:, left_context : left_context + _ENCODER_CHUNK_FRAMES])
        return torch.cat(embeddings, dim=1)


def find_video_sources(
    videos: Sequence[Path], options: EvaluationOptions, report: EvaluationReport
) -> list[ClipSource]:
    """Return a source for each of `videos` that has face labels. Warnings go to `report`.

    Raises:
        SettingsError: `options.labels` has a timeline.
        InputError: No video has labels.
    """
    if timeline_path := next(filter(is_timeline, options.labels), None):
        raise SettingsError(f"{timeline_path}: the paper's protocol evaluates faces, not turns.")
    with report.capture_warnings():
        labels_by_video = {
            labeled.video: labeled.scale_boxes(options.box_scale)
            for labeled in pair_labels(videos, options.labels)
        }
        videos = select_labeled_videos(videos, labels_by_video.__contains__, options.labels)
    return [
        ClipSource(
            video,
            [len(track.times) for track in labels_by_video[video].tracks],
            partial(extract_video_clips, labels_by_video[video]),
        )
        for video in videos
    ]


def find_preprocessed_sources(root: Path, options: EvaluationOptions) -> list[ClipSource]:
    """Return a source for each video in `options.split` of the preprocessed AVA at `root`."""
    tracks_by_video = defaultdict(list)
    for track in read_preprocessed_ava(root, options.split):
        tracks_by_video[track.image_directory.parent].append(track)
    return [
        ClipSource(
            video,
            [len(track.speaking) for track in tracks],
            partial(read_preprocessed_clips, tracks),
        )
        for video, tracks in tracks_by_video.items()
    ]


def evaluate_checkpoint(
    sources: Sequence[ClipSource],
    settings: Settings,
    options: EvaluationOptions,
    report: EvaluationReport,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Score the clips of `sources` with one checkpoint.

    Args:
        sources: The videos to evaluate.
        settings: Supplies the device, the threshold and the model, where "auto" means "ava".
        options: Supplies `input_frames`.
        report: Receives the metrics, and an error for each video that fails.
        progress: Reports numbers of labelled faces.

    Raises:
        SettingsError: `settings.model` is not a single LR-ASD checkpoint.
    """
    checkpoint = _select_checkpoint(settings, report)
    report.protocol, report.models = "paper", {"scorer": checkpoint.label}
    report.cost = compute_model_cost([checkpoint])
    scorer = PaperScorer(checkpoint, settings)
    track_lengths = [*source.track_lengths for source in sources]
    if max(track_lengths, default=0) > MAX_CLIP_FRAMES:
        report.add_warning(
            f"Tracks of over {MAX_CLIP_FRAMES} frames are scored in chunks of that length."
        )
    completed_count, total_count = 0, sum(track_lengths)

    def load_with_progress(source: ClipSource) -> Iterator[LabeledClip]:
        nonlocal completed_count
        for clip in source.load_clips():
            progress(source.video.name, completed_count, total_count)
            yield clip
            completed_count += len(clip.times)

    for source in sources:
        try:
            faces, by_length = scorer.score_video(load_with_progress(source), options.input_frames)
        except InputError as error:
            report.add_error(error)
            continue
        report.faces[source.video] = faces
        for length, chunked_faces in by_length.items():
            report.faces_by_input_length.setdefault(length, []).append(chunked_faces)


def _select_checkpoint(settings: Settings, report: EvaluationReport) -> Checkpoint:
    if settings.model == "ensemble":
        raise SettingsError("The paper's protocol needs one checkpoint, not model='ensemble'.")
    checkpoint = resolve_checkpoint("ava" if settings.model == "auto" else settings.model, settings)
    metadata = checkpoint.metadata
    if metadata.kind != "lr-asd":
        raise SettingsError(
            f"The paper's protocol needs an LR-ASD checkpoint, but {checkpoint.name} is a "
            f"{metadata.kind} model."
        )
    if metadata.crop != "face":
        report.add_warning(
            f"{checkpoint.name} was trained on the {metadata.crop} crop, "
            "but the paper's protocol uses the labelled box."
        )
    return checkpoint
