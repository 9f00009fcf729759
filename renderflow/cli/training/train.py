"""`renderflow train`."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import RenderFlowError
from ...models.config import PhotoType
from ...models.devices import select_device
from ...training.common.config import TrainingConfig
from ...training.common.distributed import get_rank, init_process_group
from ...training.common.task import TrainingRun
from ...training.common.trainer import Trainer
from ...training.photo.task import InverseAdapterTask, InverseAdapterTrainingConfig
from ...training.relight.classifier_task import PromptClassifierTask
from ...training.relight.task import RelighterTask, RelighterTrainingConfig
from ...training.render.config import FlowTrainingConfig, RendererTrainingConfig, WanTrainingConfig
from ...training.render.task import train_renderer
from ...training.viewport.task import ViewportTask
from ..arguments.common import get_explicit_options
from ..arguments.training import HYPERPARAMETER_FLAGS
from .run_directory import claim_checkpoint

DEFAULT_TASK = "compact"


class TaskEntry(NamedTuple):
    """One value of `options.task`."""

    flag: str  # that selects the task
    config_class: type[TrainingConfig]
    train: Callable[..., Path]  # takes the TrainingRun, and returns the path of the checkpoint
    extra_options: tuple[str, ...] = ()  # destinations that are not in the config: keyword arguments of `train`


def run_command(options: Namespace) -> None:
    """Train or resume the selected task, and print the path of its checkpoint."""
    task_name = options.task or DEFAULT_TASK
    entry, config = TASKS[task_name], build_config(options)
    device = select_device(options.device)
    run = TrainingRun(options.training_datasets, options.validation, options.output, config, device, options.model)
    with init_process_group(device), nullcontext() if get_rank() else claim_checkpoint(options, task_name, config):
        checkpoint_path = entry.train(run, **get_explicit_options(options, *entry.extra_options))
        if get_rank() == 0:
            print(checkpoint_path)


def build_config(options: Namespace) -> TrainingConfig:
    """Return the config of the selected task. Raise RenderFlowError for an option that would have no effect."""
    entry = TASKS[options.task or DEFAULT_TASK]
    field_names = _get_field_names(entry.config_class)
    _reject_options(options, HYPERPARAMETER_FLAGS.keys() - {*field_names, *entry.extra_options}, entry.flag)
    if entry.config_class is RendererTrainingConfig and options.step_count == 0:
        flow_options = _get_field_names(FlowTrainingConfig) - _get_field_names(TrainingConfig)
        _reject_options(options, flow_options, "--steps 0, which trains only the keyframe adapter")
    if options.model:
        _reject_options(options, {"wan_source"}, "--model, which provides the initial weights")
    return entry.config_class(**get_explicit_options(options, *field_names))


def _get_field_names(config_class: type[TrainingConfig]) -> set[str]:
    return {field.name for field in fields(config_class)}


def _reject_options(options: Namespace, destinations: set[str], context: str) -> None:
    """Raise RenderFlowError if the user gave any of `destinations`, naming all of those."""
    if flags := ["/".join(HYPERPARAMETER_FLAGS[name]) for name in get_explicit_options(options, *sorted(destinations))]:
        raise RenderFlowError(f"{', '.join(flags)} {'do' if len(flags) > 1 else 'does'} not apply with {context}")


def _train_wan(run: TrainingRun[Any]) -> Path:
    from ...training.render.wan_task import WanTask  # imports diffusers, which is optional

    return Trainer(WanTask(run)).train()


def _train_viewport_network(run: TrainingRun[Any]) -> Path:
    return Trainer(ViewportTask(run)).train()


def _train_inverse_adapter(run: TrainingRun[Any], photo_type: PhotoType) -> Path:
    return Trainer(InverseAdapterTask(run, photo_type)).train()


def _train_relighter(run: TrainingRun[Any], classifier_step_count: int = 0) -> Path:
    """Train the relighter; before it, with a `classifier_step_count`, a prompt classifier unless the run has one."""
    relighter_trainer = Trainer(RelighterTask(run))  # checks the settings before the classifier trains
    if classifier_step_count:
        classifier_task = PromptClassifierTask(run, classifier_step_count)
        # Every step is a collective operation, so all ranks must take the same branch. They do, because rank 0 cannot
        # write the checkpoint before every rank has passed this test.
        if not classifier_task.checkpoint_path.exists():
            Trainer(classifier_task).train()
            if get_rank() == 0:
                print(classifier_task.checkpoint_path)
    return relighter_trainer.train()


TASKS = {
    "compact": TaskEntry("--preset compact (the default)", RendererTrainingConfig, train_renderer),
    "wan": TaskEntry("--preset wan", WanTrainingConfig, _train_wan),
    "viewport": TaskEntry("--viewport", TrainingConfig, _train_viewport_network),
    "surface": TaskEntry(
        "--photos", InverseAdapterTrainingConfig, partial(_train_inverse_adapter, photo_type="surface")
    ),
    "scene": TaskEntry("--photos", InverseAdapterTrainingConfig, partial(_train_inverse_adapter, photo_type="scene")),
    "relight": TaskEntry("--relight", RelighterTrainingConfig, _train_relighter, ("classifier_step_count",)),
}
