"""Running `annotate` and `export` end to end in this process, with a fake in place of the models.

A "video" is any small file. Each analysis finds the same two faces, but swaps their generated
names, as another release or other models might.
"""

from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

from asdtool import read_result
from asdtool.batch.execution import run_task
from asdtool.batch.worker import Worker
from asdtool.cli.main import main
from asdtool.config import Settings, to_stored_settings
from asdtool.corrections.operations import change_threshold
from asdtool.models.model_set import select_models
from asdtool.utils.files import compute_fingerprint
from support.result_samples import make_face, make_result

LEFT_FACE_X, RIGHT_FACE_X = 10, 400  # the left edge of each face's box


class FakeAnalysis:
    """Replaces the worker processes, the annotator and the model selection.

    Attributes:
        calls: The settings of each analysis so far.
        has_pretrained_models: Whether the pretrained models are available.
        is_hard_footage: Whether the speakers are unreliable without the pretrained models.
        during_next_analysis: A function to call once, in the middle of the next analysis.
        version: The current `ANALYSIS_VERSION`.
    """

    def __init__(self, monkeypatch):
        self.calls = []
        self.has_pretrained_models = True
        self.is_hard_footage = False
        self.during_next_analysis = None
        self._monkeypatch = monkeypatch
        self._bundled_models = select_models(Settings(model="mini"))
        self.set_version(2)
        monkeypatch.setattr("asdtool.batch.planner.select_models", self._select_models)
        monkeypatch.setattr(Worker, "start", lambda _: None)
        monkeypatch.setattr(Worker, "run_task", self._run_task)

    def set_version(self, version):
        self.version = version
        self._monkeypatch.setattr("asdtool.batch.planner.ANALYSIS_VERSION", version)

    def annotate(self, video, progress, **settings):
        self.calls.append(settings)
        left_name, right_name = ("person_1", "person_2")[:: 1 if len(self.calls) % 2 else -1]
        result = make_result(
            make_face(left_name, 0, 4, (0.4, 2)),
            make_face(right_name, 0, 4, (2.4, 3.6), score=0.65),
            speech=[(0.4, 2), (2.4, 3.6)],
            seconds=4.0,
            video=video,
        )
        for track, x in zip(result.tracks, (LEFT_FACE_X, RIGHT_FACE_X), strict=True):
            track.boxes[:] = x, 20, x + 100, 140
        if callback := self.during_next_analysis:
            self.during_next_analysis = None
            callback()
        stored_settings = to_stored_settings(Settings(**settings | {"threshold": 0.5}))
        audio_fingerprints = tuple(map(compute_fingerprint, stored_settings.audio_paths))
        result = replace(
            result,
            source=replace(result.source, audio_fingerprints=audio_fingerprints),
            settings=stored_settings,
            models=self._task_models.component_models,
            analysis_version=self.version,
            unreliable_speakers=self.is_hard_footage and bool(self._task_models.missing_components),
        )
        return change_threshold(result, settings["threshold"])

    def _run_task(self, task, progress):
        self._task_models = task.models
        return run_task(task, self, progress)

    def _select_models(self, settings, *_):
        if settings.model == "mini":
            return self._bundled_models
        models = replace(self._bundled_models, is_explicit=settings.model != "auto")
        if not self.has_pretrained_models:
            components = frozenset({"scorer", "faces", "identity", "speech", "voices"})
            return replace(models, missing_components=components)
        scorer = replace(models.scorers[0], name=settings.model)
        face_files = dict.fromkeys(("yunet", "identity"), Path("pretrained"))
        return replace(models, scorers=(scorer,), face_files=face_files)


def run_export(*arguments, exit_code=0):
    run = CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)
    assert run.exit_code == exit_code, run.output
    return run


def get_person_at(result_path, face_x):
    tracks = read_result(result_path).tracks
    return next(track.person for track in tracks if track.boxes[0, 0] == face_x)


def rename_person_at(result_path, face_x, name):
    run_export(result_path, "--rename", f"{get_person_at(result_path, face_x)}={name}")
