"""Saving and loading checkpoints, including those that must be rejected."""

import pytest
import torch
from safetensors.torch import save_file

from asdtool import AsdError
from asdtool.models.architectures.mtcnn import MtcnnStage
from asdtool.models.architectures.serialization import build_network, load_network, save_network
from asdtool.models.metadata import ArchitectureConfig, CheckpointMetadata

TINY_METADATA = CheckpointMetadata(shape=ArchitectureConfig((4, 4, 8), 16))


class CreateFileOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    ("load", "is_zip_format", "cause"),
    [
        (load_network, True, "not an asdtool .* or LR-ASD checkpoint"),
        (load_network, False, "this torch cannot safely load"),
        (MtcnnStage, False, "wrong checksum"),
    ],
)
def test_loading_checkpoint_does_not_execute_code(tmp_path, load, is_zip_format, cause):
    path, marker_path = tmp_path / "pnet.pt", tmp_path / "executed"
    state = {"a": CreateFileOnUnpickle(marker_path)}
    torch.save(state, path, _use_new_zipfile_serialization=is_zip_format)
    with pytest.raises(AsdError, match=rf"pnet\.pt: {cause}"):
        load(path)
    assert not marker_path.exists()


def test_load_network_reports_wrong_format_architecture_and_version(tmp_path):
    path, state = tmp_path / "a.safetensors", build_network(TINY_METADATA).state_dict()
    newer_header = {
        key: value.replace('version": 1', 'version": 99')
        for key, value in TINY_METADATA.to_safetensors_metadata().items()
    }
    for header, cause in (
        (None, "not an asdtool checkpoint"),
        (CheckpointMetadata().to_safetensors_metadata(), "different architecture"),
        (newer_header, "newer asdtool"),
    ):
        save_file(state, path, header)
        with pytest.raises(AsdError, match=cause):
            load_network(path)


def test_checkpoint_round_trip_preserves_weights(tmp_path):
    network = build_network(TINY_METADATA)
    save_network(network, TINY_METADATA, tmp_path / "a.safetensors")
    loaded = load_network(tmp_path / "a.safetensors")
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)
