"""Selecting the models of an analysis, with an independent fallback for each component."""

import shutil
from dataclasses import replace
from itertools import combinations, product

import pytest
from support.model_hosts import get_served_content, make_status_responder

from asdtool import Settings
from asdtool.errors import ModelError
from asdtool.models.checkpoints import get_bundled_checkpoint
from asdtool.models.model_set import get_fallback_components, locate_model_set, select_models
from asdtool.models.registry import PRETRAINED_FILES
from asdtool.utils.logs import forward_logs

ONLINE_SETTINGS = Settings(offline=False)
COMPONENT_BY_FILE_KEY = {
    "talkset": "scorer",
    "ava": "scorer",
    "yunet": "faces",
    "identity": "identity",
    "identity-weights": "identity",
    "segmentation": "speech",
    "voices": "voices",
}
MINI_PATH = str(get_bundled_checkpoint("mini").path)


def make_offline_settings(tmp_path, missing_components, model="auto"):
    """Return settings whose `weights_dir` has every file except those of `missing_components`."""
    directory = tmp_path / "-".join(["without", *missing_components])
    directory.mkdir(exist_ok=True)
    for key, file in PRETRAINED_FILES.items():
        if COMPONENT_BY_FILE_KEY[key] not in missing_components:
            (directory / file.file_name).write_bytes(get_served_content(key))
    return Settings(model=model, offline=True, weights_dir=directory)


@pytest.mark.parametrize("key", [key for key in COMPONENT_BY_FILE_KEY if key != "talkset"])
def test_blocked_file_affects_one_component_until_it_is_downloaded(model_host, key):
    component, messages = COMPONENT_BY_FILE_KEY[key], []
    model_host.responders[key] = [make_status_responder(403)]
    with forward_logs(messages.append):
        degraded = select_models(ONLINE_SETTINGS)
    degraded_models = degraded.component_models
    assert get_fallback_components(degraded_models) == degraded.missing_components == {component}
    (warning,) = degraded.warnings
    assert "returned HTTP 403" in warning and "asdtool models download" in warning
    assert messages.count(warning) == 1

    model_host.requested_keys.clear()
    complete = select_models(ONLINE_SETTINGS)
    models = complete.component_models
    assert (model_host.requested_keys, complete.warnings) == ([key], ())
    assert get_fallback_components(models) == set()
    assert {name for name in models if models[name] != degraded_models[name]} == {component}


def test_talkset_is_downloaded_only_for_full_ensemble(model_host):
    scorers = select_models(ONLINE_SETTINGS).scorers
    assert [scorer.registry_name for scorer in scorers] == ["mini", "ava close up"]
    assert "talkset" not in model_host.requested_keys
    scorers = select_models(ONLINE_SETTINGS, full_ensemble=True).scorers
    assert [scorer.registry_name for scorer in scorers] == ["ava", "talkset"]


@pytest.mark.parametrize("name", ["ava", "talkset", "mini"])
def test_checkpoint_is_identical_by_name_and_by_path(model_host, tmp_path, name):
    (by_name,) = select_models(replace(ONLINE_SETTINGS, model=name)).scorers
    copy_path = shutil.copy(by_name.path, tmp_path / f"renamed{by_name.path.suffix}")
    (by_path,) = select_models(replace(ONLINE_SETTINGS, model=str(copy_path))).scorers
    assert (replace(by_path, path=by_name.path), by_name.registry_name) == (by_name, name)


def test_auto_falls_back_to_bundled_models_offline_with_warning(model_host):
    models = select_models(Settings(offline=True))
    assert (models, model_host.requested_keys) == (select_models(Settings(model="mini")), [])
    assert "offline mode is on" in models.warnings[0]


def test_mini_uses_no_pretrained_model_and_downloads_nothing(model_host, tmp_path):
    for directory in (None, make_offline_settings(tmp_path, ()).weights_dir):
        models = select_models(replace(ONLINE_SETTINGS, model="mini", weights_dir=directory))
        assert (models.speaker_embedding_path, models.segmentation_path) == (None, None)
        assert (models.face_files, models.warnings, model_host.requested_keys) == ({}, (), [])


@pytest.mark.parametrize("model", ["auto", "ensemble", "ava", "talkset", MINI_PATH])
def test_audio_models_are_optional_for_every_scorer(model_host, tmp_path, model):
    complete = select_models(make_offline_settings(tmp_path, (), model))
    models = select_models(make_offline_settings(tmp_path, ("speech", "voices"), model))
    fallbacks = {"speech": "silero-vad", "voices": "none"}
    assert models.component_models == complete.component_models | fallbacks
    assert "not recognised by voice. To get them, run: asdtool models" in models.warnings[0]


@pytest.mark.parametrize(
    ("model", "component"),
    [("ava", "scorer"), *(("ensemble", name) for name in ("scorer", "faces", "identity"))],
)
def test_explicit_model_never_falls_back(model_host, tmp_path, model, component):
    with pytest.raises(ModelError, match="offline mode is on"):
        select_models(make_offline_settings(tmp_path, [component], model))


def test_should_replace_only_if_a_model_is_gained_and_none_is_lost(model_host, tmp_path):
    components = sorted(set(COMPONENT_BY_FILE_KEY.values()))
    model_sets = {
        frozenset(missing): select_models(make_offline_settings(tmp_path, missing))
        for count in range(len(components) + 1)
        for missing in combinations(components, count)
    }
    for missing_now, missing_before in product(model_sets, repeat=2):
        stored_models = model_sets[missing_before].component_models
        expected = missing_now < missing_before
        assert model_sets[missing_now].should_replace(stored_models) == expected


@pytest.mark.parametrize("model", ["ava", "mini", MINI_PATH])
def test_should_replace_any_result_if_explicit_scorer_differs(model_host, tmp_path, model):
    stored_models = select_models(make_offline_settings(tmp_path, ())).component_models
    models = select_models(make_offline_settings(tmp_path, ["voices"], model))
    assert models.should_replace(stored_models)
    assert not models.should_replace(models.component_models)


def test_locate_model_set_returns_same_models_or_raises(model_host, tmp_path):
    selected = select_models(make_offline_settings(tmp_path, ["scorer", "identity"]))
    located = locate_model_set(selected, make_offline_settings(tmp_path, ()))
    assert located.component_models == selected.component_models
    assert located.warnings == selected.warnings
    with pytest.raises(ModelError, match="campplus"):
        locate_model_set(selected, make_offline_settings(tmp_path, ["voices"]))
