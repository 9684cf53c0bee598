"""Dashboards. They are fed from the run's CSV files, and so always agree with them."""

import abc
import hashlib
import importlib
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ptq._core.errors import ConfigError
from ptq._core.extras import require_extra
from ptq.store.format import seeds_of

_EVENT_SUFFIX = ".ptq"  # Tells the event files that ptq wrote from any others.


class AbstractLogger(abc.ABC):
    """Receives a run's figures once for each seed and row of `metrics.csv`.

    A resumed run opens its loggers anew and sends its history again from the start, so a logger
    holds no state of the run's, and may be added part of the way through.

    Example:
        ```python
        class Printer(ptq.AbstractLogger):
            def open(self, folder, config):
                print("Logging", folder)

            def write(self, seed, step, scalars):
                print(seed, step, scalars["metrics/reward"])

            def close(self):
                print("Done")


        ptq.train(agent, env, steps=100_000, loggers=[Printer()])
        ```
    """

    @abc.abstractmethod
    def open(self, folder: Path, config: Mapping[str, Any]) -> None:
        """Get ready for the run in `folder`. `config` holds `seed` and `num_seeds`."""

    @abc.abstractmethod
    def write(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        """Take `metrics/NAME`, and `episodes/NAME` as the mean over the episodes that ended."""

    @abc.abstractmethod
    def close(self) -> None:
        """Finish writing. It is called however the run ends."""


class TensorBoardLogger(AbstractLogger):
    """Event files in the run folder's `tensorboard/seed-N/`. Needs the `tensorboard` extra."""

    def __init__(self) -> None:
        require_extra("TensorBoard", "tensorboard")
        self._writers: dict[int, Any] = {}

    def open(self, folder: Path, config: Mapping[str, Any]) -> None:
        writing = importlib.import_module("tensorboard.summary.writer.event_file_writer")
        self._events = importlib.import_module("tensorboard.compat.proto.event_pb2")
        for seed in seeds_of(config):
            seed_folder = folder / "tensorboard" / f"seed-{seed}"
            for earlier in seed_folder.glob(f"events.out.tfevents.*{_EVENT_SUFFIX}"):
                earlier.unlink()  # The history is sent again.
            self._writers[seed] = writing.EventFileWriter(
                str(seed_folder), flush_secs=10, filename_suffix=_EVENT_SUFFIX
            )
            # This makes a TensorBoard that is already watching drop what it has read.
            self._add(seed, 0, session_log={"status": self._events.SessionLog.START})

    def write(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._add(seed, step, summary={"value": values})

    def close(self) -> None:
        while self._writers:
            _, writer = self._writers.popitem()
            writer.close()

    def _add(self, seed: int, step: int, **content: Any) -> None:
        event = self._events.Event(wall_time=time.time(), step=step, **content)
        self._writers[seed].add_event(event)


class WandbLogger(AbstractLogger):
    """A Weights & Biases run for each seed, continued on resume. Needs the `wandb` extra.

    Args:
        options: For `wandb.init`, such as `project` or `mode`. `WANDB_*` variables work too.
    """

    def __init__(self, **options: Any) -> None:
        require_extra("Weights & Biases", "wandb")
        self._options = options
        self._first_steps: dict[int, int] = {}
        self._runs: dict[int, Any] = {}

    def open(self, folder: Path, config: Mapping[str, Any]) -> None:
        wandb = importlib.import_module("wandb")
        # An id that stays with the folder lets a resume find its runs on the server.
        id_file = folder / ".wandb-id"
        if not id_file.exists():
            id_file.write_text(uuid.uuid4().hex)
        group = config.get("label") or folder.absolute().name
        for seed in seeds_of(config):
            identity = id_file.read_bytes() + f" {seed}".encode()
            options = {
                "id": hashlib.sha256(identity).hexdigest()[:16],
                "name": f"{group}, seed {seed}",
                "group": group,
                "config": dict(config) | {"seed": seed},
                "dir": folder,
                "resume": "allow",
                "reinit": "create_new",
            }
            options |= self._options
            try:
                run = wandb.init(**options)
            except wandb.Error as error:
                raise ConfigError(
                    f"Weights & Biases did not start: {error} (WANDB_MODE=offline needs no login)"
                ) from error
            self._runs[seed] = run
            self._first_steps[seed] = run.step if run.resumed else 0

    def write(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        if step >= self._first_steps[seed]:  # The server has the steps before that.
            self._runs[seed].log(scalars, step=step, commit=True)

    def close(self) -> None:
        while self._runs:
            _, run = self._runs.popitem()
            run.finish()
