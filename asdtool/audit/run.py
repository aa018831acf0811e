"""A complete audit: the optional study, the pose metrics, the saliency maps and the report."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asdtool.audit.config import StudyConfig
from asdtool.audit.pose import check_pose_coverage, collect_observations, compute_pose_metrics
from asdtool.audit.report import (
    plot_f1_by_yaw,
    plot_saliency_maps,
    plot_study_results,
    plot_yaw_histogram,
    render_page,
)
from asdtool.audit.saliency import compute_saliency_maps
from asdtool.audit.study import PoseStudy, group_box_plot_data, summarize_conditions
from asdtool.config import Settings, to_stored_settings
from asdtool.models.metadata import CheckpointMetadata
from asdtool.pipeline.annotator import Annotator
from asdtool.pipeline.label_pairing import format_truncated_list
from asdtool.storage.backups import write_with_backup
from asdtool.training.examples import CachedExample, load_labeled_examples
from asdtool.training.splits import find_labeled_videos
from asdtool.utils.environment import import_extra
from asdtool.utils.files import prepare_output_directory
from asdtool.utils.progress import ProgressCallback, ignore_progress

PAGE_FILE_NAME = "audit.html"
_JSON_FILE_NAME = "audit.json"
_STUDY_DIRECTORY_NAME = "study"
_MAX_SALIENCY_VIDEOS = 30  # enough to select typical faces without cropping a whole data set


def run_audit(
    videos: Sequence[Path],
    label_paths: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    study_config: StudyConfig | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Audit a model on labelled videos, and write audit.html and audit.json.

    Args:
        videos: The videos to analyse.
        label_paths: Label files and directories. Empty: look for labels beside each video.
        output_directory: Receives both files, and the study's resumable results.
        settings: The model to audit, and the options of its analysis.
        study_config: The experiment to run as well. None: train no networks.
        progress: Reports numbers of videos and of trained networks.

    Returns:
        The content of audit.json.

    Raises:
        InputError: The labels are missing, or have too few speaking or silent faces on one side.
    """
    import_extra("matplotlib", "audit")  # fail before the analysis, not when plotting
    labeled_videos = list(find_labeled_videos(videos, label_paths).values())
    source_name = format_truncated_list(videos)
    annotator = Annotator(settings)

    def load_examples(metadata: CheckpointMetadata, video_stride: int = 1) -> list[CachedExample]:
        examples, selected = [], labeled_videos[::video_stride]
        for index, labeled in enumerate(selected):
            progress("Cropping faces", index, len(selected))
            detector = annotator.loaded_models.face_detector
            examples += load_labeled_examples(labeled, metadata, detector)
        return examples

    with prepare_output_directory(output_directory):
        study_summary = None
        if study_config is not None:
            study = PoseStudy(study_config, load_examples, settings, source_name)
            trial_results = study.run_trials(output_directory / _STUDY_DIRECTORY_NAME, progress)
            study_summary = {
                "design": asdict(study_config),
                "frames": study.frame_count,
                "cells": trial_results,
                "conditions": summarize_conditions(trial_results),
            }
        observations = collect_observations(annotator, labeled_videos, progress)
        check_pose_coverage(observations.labels, observations.yaw, source_name)
        pose = compute_pose_metrics(observations)

        plots = {
            "Head pose": plot_yaw_histogram(observations),
            "F1 by yaw and by side": plot_f1_by_yaw(pose),
        }
        saliency_stride = -(-len(labeled_videos) // _MAX_SALIENCY_VIDEOS)
        for checkpoint in annotator.models.scorers:
            examples = load_examples(checkpoint.metadata, saliency_stride)
            if maps := compute_saliency_maps(checkpoint, examples):
                plots[f"Saliency of {checkpoint.name}"] = plot_saliency_maps(maps)
        for motion in study_config.motions if study_config else ():
            plot_data = group_box_plot_data(trial_results, motion)
            plots[f"Study: {motion} input"] = plot_study_results(plot_data)

        audit = {
            "videos": [str(labeled.video) for labeled in labeled_videos],
            "models": annotator.models.component_models,
            "settings": dict(to_stored_settings(settings)),
            "pose": pose,
            "study": study_summary,
        }
        with (
            write_with_backup(output_directory / _JSON_FILE_NAME) as json_path,
            write_with_backup(output_directory / PAGE_FILE_NAME) as page_path,
        ):
            json_path.write_text(json.dumps(audit, indent=1) + "\n")
            page_path.write_text(render_page(audit, plots), encoding="utf-8")
    return audit
