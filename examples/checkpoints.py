"""Orbax checkpoints that open on any number of workers."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


class Checkpoints:
    """The last two in a folder. With several processes, all must see it and make the same calls."""

    def __init__(self, folder: Path) -> None:
        self._manager = ocp.CheckpointManager(
            folder.absolute(),
            options=ocp.CheckpointManagerOptions(max_to_keep=2, enable_async_checkpointing=False),
            item_handlers={name: ocp.StandardCheckpointHandler() for name in ("model", "state")},
        )
        self.last_step: int = self._manager.latest_step() or 0

    def save(self, step: int, model: Any, state: Any) -> None:
        save = ocp.args.StandardSave
        self._manager.save(step, args=ocp.args.Composite(model=save(model), state=save(state)))
        self.last_step = step

    def restore(self, model: Any) -> tuple[Any, Any]:
        """The last model, placed as `model` is, and the last state as a dict for `adopt`."""
        # The state has rows for the workers of that run, so its shapes come from the checkpoint.
        shapes = self._manager.item_metadata(self.last_step)["state"].tree
        on_host = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        restore = ocp.args.StandardRestore
        both = ocp.args.Composite(model=restore(model), state=restore(on_host))
        saved = self._manager.restore(self.last_step, args=both)
        return saved["model"], saved["state"]
