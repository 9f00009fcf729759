"""`renderflow dataset`."""

from argparse import Namespace

from tqdm import tqdm

from ...errors import RenderFlowError
from ...farm import run_commands_on_cluster
from ...outputs.locks import lock_file_names
from ...training.common.storage import (
    METADATA_FILE_NAME,
    DatasetConfig,
    DatasetType,
    find_missing_samples,
    initialize_dataset,
    list_sample_directories,
    remove_partial_samples,
)
from ...training.generate import generate_dataset
from ...training.scenes.assets import Assets, find_assets
from ..arguments.common import get_explicit_options

SAMPLES_PER_FARM_TASK = 8
# The flag that selects every dataset type but the default.
TYPE_FLAGS = {
    DatasetType.DENSE: "--dense",
    DatasetType.VIEWPORT: "--viewport",
    DatasetType.SURFACE_PHOTOS: "--photos=surface",
    DatasetType.SCENE_PHOTOS: "--photos=scene",
    DatasetType.RELIGHT: "--relight",
}


def run_command(options: Namespace) -> None:
    """Render the samples that the dataset lacks, in local processes or on a Dask cluster."""
    config = build_config(options)
    indices = range(options.first_clip, options.clips)
    if not indices:
        raise RenderFlowError(f"--first-clip must be less than --clips ({options.clips}), got {options.first_clip}")
    assets = find_assets(options.assets, options.exclude)
    dataset = options.output
    if list_sample_directories(dataset) and not (dataset / METADATA_FILE_NAME).exists():
        raise RenderFlowError(f"{dataset} has clips but no {METADATA_FILE_NAME}: use a new output directory")
    # No file is ever replaced. Processes with equal settings, such as farm tasks, share the directory.
    with lock_file_names(dataset, [METADATA_FILE_NAME], job_id=repr((config, assets.list_names()))):
        if options.scheduler:
            _generate_on_cluster(options, indices, config, assets)
        else:
            generate_dataset(dataset, indices, config, assets, options.workers, options.cycles_device)
    print(f"{dataset}: {len(indices)} clips")


def build_config(options: Namespace) -> DatasetConfig:
    """Return the dataset's config. Raise RenderFlowError for an option that would have no effect."""
    dataset_type = DatasetType(options.dataset_type or DatasetType.RENDER)
    if options.still_fraction is not None and dataset_type is not DatasetType.RENDER:
        raise RenderFlowError(f"--still-fraction/--still-share does not apply with {TYPE_FLAGS[dataset_type]}")
    settings = get_explicit_options(
        options,
        "seed",
        reference_sample_count="reference_samples",
        still_probability="still_fraction",
        reference_frame_count="reference_frames",
    )
    if options.size:
        settings["width"], settings["height"] = options.size
    return DatasetConfig(dataset_type, **settings)


def build_worker_arguments(options: Namespace, config: DatasetConfig) -> list[str]:
    """Return the command line that reproduces `config` on a worker, without the range of clips."""
    arguments = [
        "dataset",
        f"--output={options.output.resolve()}",
        f"--size={config.width}x{config.height}",
        f"--seed={config.seed}",
        f"--reference-samples={config.reference_sample_count}",
        f"--workers={options.workers or 1}",
        TYPE_FLAGS.get(config.dataset_type, f"--still-share={config.still_probability}"),
    ]
    if config.reference_frame_count:
        arguments.append(f"--true-frames={config.reference_frame_count}")
    if options.cycles_device:
        arguments.append(f"--cycles-device={options.cycles_device}")
    if options.assets:
        arguments += ["--assets", *(str(directory.resolve()) for directory in options.assets)]
    if options.exclude:
        arguments += ["--exclude", *options.exclude]
    return arguments


def _generate_on_cluster(options: Namespace, indices: range, config: DatasetConfig, assets: Assets) -> None:
    dataset = options.output
    initialize_dataset(dataset, config, assets.list_names())
    missing_indices, arguments = find_missing_samples(dataset, indices), build_worker_arguments(options, config)
    commands = []
    for start in range(0, len(missing_indices), SAMPLES_PER_FARM_TASK):
        task_indices = missing_indices[start : start + SAMPLES_PER_FARM_TASK]
        commands.append([*arguments, f"--first-clip={task_indices[0]}", f"--clips={task_indices[-1] + 1}"])
    for _ in tqdm(run_commands_on_cluster(options.scheduler, commands), total=len(commands), unit="task"):
        pass
    if missing_indices := find_missing_samples(dataset, indices):
        raise RenderFlowError(f"clip {missing_indices[0]} is not in {dataset}: the workers must share that directory")
    remove_partial_samples(dataset)
