"""The training loop that all tasks share, and the files that it keeps in a run's directory.

Each step is seeded from the run's seed, the epoch and the step index, so a resumed run reproduces
an uninterrupted one exactly.
"""

import hashlib
import json
import logging
import pickle
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch

from asdtool.errors import ModelError, OutputError
from asdtool.models.architectures.serialization import save_network
from asdtool.training.config import TrainingConfig
from asdtool.training.tasks.base import TrainingTask, to_tensors
from asdtool.utils.concurrency import prefetch_items
from asdtool.utils.files import write_atomically
from asdtool.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

BEST_CHECKPOINT_NAME = "best.safetensors"
_LAST_CHECKPOINT_NAME = "last.safetensors"
_HISTORY_FILE_NAME = "history.json"
_STATE_FILE_NAME = "state.pt"

_SAVE_INTERVAL_SECONDS = 120
_BATCH_NORM_WARMUP_STEPS = 10


@dataclass(frozen=True)
class EpochRecord:
    """The results of one epoch. The field names are keys in history.json and state.pt.

    Attributes:
        number: The epoch, counted from 1. Epoch 0 evaluates the network before training.
        training_loss: The mean over the epoch's steps. None for epoch 0.
        validation_loss: The loss on the validation set.
        metric: The task's validation metric; higher is better.
        others: Secondary validation metrics, by name.
    """

    number: int
    training_loss: float | None
    validation_loss: float
    metric: float
    others: dict[str, float]


def select_best_epoch(history: list[EpochRecord]) -> EpochRecord:
    """Return the epoch after 0 with the highest metric. A lower validation loss breaks a tie."""
    return max(history[1:], key=lambda epoch: (epoch.metric, -epoch.validation_loss))


def compute_run_identity(config: TrainingConfig, data_arrays: Iterable[np.ndarray]) -> str:
    """Return a digest of everything that must be unchanged for a run to resume.

    It excludes the epoch count and the paths, so a run can be extended and its inputs moved.
    Existing runs store this digest, so the serialization of `config` must never change.

    Args:
        config: The run's options.
        data_arrays: Arrays that identify the data, such as the targets of each example.
    """
    options = asdict(replace(config, epochs=1, inputs=(), validation=(), labels=()))
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    digest = hashlib.sha256(f"Recipe({arguments})".encode())
    for array in data_arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


class Trainer:
    """Optimizes a task with AdamW, and saves checkpoints and resumable state.

    Args:
        task: The network, the data and the loss.
        config: Supplies the epoch count, the optimizer's options and the seed.
        output_directory: The run's directory, which must exist.
        run_identity: From `compute_run_identity`. Only a run with the same identity is resumed.
    """

    def __init__(
        self, task: TrainingTask, config: TrainingConfig, output_directory: Path, run_identity: str
    ) -> None:
        self._task = task
        self._config = config
        self._directory = output_directory
        self._run_identity = run_identity
        self._optimizer = torch.optim.AdamW(
            task.trainable_module.parameters(),
            config.learning_rate,
            weight_decay=config.weight_decay,
            fused=True,
        )
        self._batch_norm_momenta: dict[Any, Any] = {
            module: module.momentum
            for module in task.trainable_module.modules()
            if hasattr(module, "num_batches_tracked")
        }
        self._history: list[EpochRecord] = []
        self._step_losses: list[float] = []  # of the current epoch

    def run_epochs(
        self, progress: ProgressCallback = ignore_progress, log_level: int = logging.INFO
    ) -> list[EpochRecord]:
        """Start or resume the run, and train until `config.epochs` epochs are complete.

        Args:
            progress: Reports the steps of each epoch.
            log_level: The level at which each epoch's results are logged.

        Returns:
            The record of every epoch, from epoch 0.

        Raises:
            OutputError: The directory contains a different run, or a corrupt state file.
            ModelError: The loss is not finite.
        """
        if self._restore_state():
            last_epoch, step_count = len(self._history) - 1, len(self._step_losses)
            logger.log(log_level, "Resuming after epoch %d, step %d.", last_epoch, step_count)
        for epoch in range(len(self._history), self._config.epochs + 1):
            if epoch:
                self._train_epoch(epoch, progress)
            logger.log(log_level, self._format_epoch(self._finish_epoch(epoch)))
        return self._history

    def _train_epoch(self, epoch: int, progress: ProgressCallback) -> None:
        task, config = self._task, self._config
        for group in self._optimizer.param_groups:
            group["lr"] = config.learning_rate * config.decay ** (epoch - 1)
        batch_plans = task.plan_batches(epoch, np.random.default_rng([config.seed, epoch]))

        def load_step(step_index: int) -> tuple[int, list[np.ndarray]]:
            rng = np.random.default_rng([config.seed, epoch, step_index + 1])
            dropout_seed = int(rng.integers(2**62))
            return dropout_seed, list(task.load_batch(batch_plans[step_index], rng))

        task.trainable_module.train()
        last_save_time = monotonic()
        step_indices = range(len(self._step_losses), len(batch_plans))
        with prefetch_items(map(load_step, step_indices), batch_size=1) as steps:
            for dropout_seed, arrays in steps:
                torch.manual_seed(dropout_seed)
                self._warm_up_batch_norm()
                loss = task.compute_loss(to_tensors(arrays, task.network))
                if not loss.isfinite():
                    raise ModelError(
                        f"The loss is {loss.item()} in epoch {epoch}. "
                        f"Use a --learning-rate below {config.learning_rate}."
                    )
                self._optimizer.zero_grad()
                loss.backward()
                self._optimizer.step()
                self._step_losses.append(loss.item())
                progress(f"Epoch {epoch}/{config.epochs}", len(self._step_losses), len(batch_plans))
                if monotonic() - last_save_time > _SAVE_INTERVAL_SECONDS:
                    self._save_state()
                    last_save_time = monotonic()

    def _warm_up_batch_norm(self) -> None:
        """Raise the momentum of batch normalization during its first steps.

        At the paper's momentum, the running statistics of a short run lag far behind the weights.
        """
        for module, base_momentum in self._batch_norm_momenta.items():
            step_count = int(module.num_batches_tracked)
            warmup_momentum = _BATCH_NORM_WARMUP_STEPS / (_BATCH_NORM_WARMUP_STEPS + step_count)
            module.momentum = max(base_momentum, warmup_momentum)

    def _finish_epoch(self, epoch: int) -> EpochRecord:
        """Validate the network, and write the checkpoints, the history and the state."""
        task = self._task
        task.trainable_module.eval()
        with torch.inference_mode():
            validation = task.run_validation()
        training_loss = float(np.mean(self._step_losses)) if epoch else None
        record = EpochRecord(
            epoch, training_loss, validation.loss, validation.metric, validation.secondary_metrics
        )
        self._history.append(record)
        self._step_losses = []
        if epoch:
            metadata = task.build_metadata()
            if select_best_epoch(self._history) is record:
                save_network(task.network, metadata, self._directory / BEST_CHECKPOINT_NAME)
            save_network(task.network, metadata, self._directory / _LAST_CHECKPOINT_NAME)
        with write_atomically(self._directory / _HISTORY_FILE_NAME) as temporary_path:
            history = {"metric": task.metric_name, "epochs": list(map(asdict, self._history))}
            temporary_path.write_text(json.dumps(history, indent=1))
        self._save_state()
        return record

    def _format_epoch(self, record: EpochRecord) -> str:
        values = [
            f"validation loss {record.validation_loss:.4f}",
            f"{self._task.metric_name} {record.metric:.2f}",
            *(f"{name} {value:.2f}" for name, value in record.others.items()),
        ]
        if record.training_loss is not None:
            values.insert(0, f"loss {record.training_loss:.4f}")
        return f"Epoch {record.number}/{self._config.epochs}: {', '.join(values)}"

    def _save_state(self) -> None:
        state = {
            "identity": self._run_identity,
            "weights": self._task.trainable_module.state_dict(),
            "optimiser": self._optimizer.state_dict(),
            "history": list(map(asdict, self._history)),
            "losses": self._step_losses,
        }
        with write_atomically(self._directory / _STATE_FILE_NAME) as temporary_path:
            torch.save(state, temporary_path)

    def _restore_state(self) -> bool:
        """Load the state file, and return whether there was one."""
        path = self._directory / _STATE_FILE_NAME
        if not path.exists():
            if (self._directory / BEST_CHECKPOINT_NAME).exists():
                raise OutputError(
                    f"{self._directory}: the directory contains a finished run without its "
                    f"{_STATE_FILE_NAME}. Use -o for another directory."
                )
            return False
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise OutputError(f"{path}: the file is corrupt, so the run cannot resume.") from error
        if state.get("identity") != self._run_identity:
            raise OutputError(
                f"{self._directory}: the directory contains a run with different data or options. "
                "Use -o for another directory."
            )
        self._task.trainable_module.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimiser"])
        self._history = [EpochRecord(**record) for record in state["history"]]
        self._step_losses = state["losses"]
        return True
