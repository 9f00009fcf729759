"""The overwrite policy of `train`. A checkpoint is rewritten as it improves, so its stage's files prove its origin."""

from argparse import Namespace
from contextlib import AbstractContextManager
from pathlib import Path

from ...models.file_names import RELIGHTER_FILE_NAME, RENDERER_FILE_NAME, VIEWPORT_FILE_NAME, get_adapter_file_name
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin
from ...training.common.config import TrainingConfig
from ...training.common.trainer import STATE_FILE_NAME
from ...training.relight.task import RelighterTask
from ...training.render.config import RendererTrainingConfig
from ...training.render.task import BaseNetworkTask, KeyframeAdapterTask
from ...training.viewport.task import ViewportTask

# The trainer creates one of these before it first writes the checkpoint.
STAGE_ENTRY_NAMES = (STATE_FILE_NAME, "previews")


def claim_checkpoint(options: Namespace, task_name: str, config: TrainingConfig) -> AbstractContextManager[object]:
    """Lock the task's checkpoint. Raise `RenderFlowError` if it exists, unless the run that wrote it is resuming."""
    stage_name, file_name = _get_last_stage(task_name, config)
    is_resuming = any((options.output / stage_name / name).exists() for name in STAGE_ENTRY_NAMES)
    reads_model = options.model and not is_resuming
    return claim_outputs(
        {options.output / file_name: Origin("train")},
        inputs=[Path(options.model), Path(options.model, file_name)] if reads_model else [],
        overwrite=options.overwrite,
        is_legacy_output=lambda _: is_resuming,  # a checkpoint of `train` has no record
    )


def _get_last_stage(task_name: str, config: TrainingConfig) -> tuple[str, str]:
    """Return the subdirectory of the stage that writes the task's checkpoint, and the checkpoint's file name."""
    if isinstance(config, RendererTrainingConfig) and config.keyframe_step_count:
        return KeyframeAdapterTask.name, RENDERER_FILE_NAME
    match task_name:
        case "viewport":
            return ViewportTask.name, VIEWPORT_FILE_NAME
        case "relight":
            return RelighterTask.name, RELIGHTER_FILE_NAME
        case "surface" | "scene":
            return task_name, get_adapter_file_name(task_name)
    return BaseNetworkTask.name, RENDERER_FILE_NAME
