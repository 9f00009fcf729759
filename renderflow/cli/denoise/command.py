"""`renderflow denoise`: denoise a multilayer EXR sequence that plain Cycles wrote, over time and with its passes."""

import hashlib
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from ... import __version__
from ...core.pipeline import Pipeline
from ...core.render.passes.layer_denoiser import LayerDenoiser
from ...core.render.timeline import TemporalWindow, Timeline
from ...errors import RenderFlowError, print_warning_once
from ...exporters.exr import read_header
from ...exporters.multilayer_file import MultilayerFile
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin, find_origin
from .input_files import FINGERPRINT_ATTRIBUTE, InputFile, read_input_files, split_into_shots


class ShotDenoiser:
    """Denoises the consecutive `files` of one shot, which are keyed by frame number, in ascending order."""

    def __init__(self, pipeline: Pipeline, files: Mapping[int, InputFile]) -> None:
        self._files = files
        self._timeline = Timeline(keyframe_interval=0, camera_cuts=frozenset((min(files), max(files) + 1)))
        self._layers = {name: LayerDenoiser(pipeline) for name in files[min(files)].sample_counts}
        self._added_frames: set[int] = set()

    def get_window(self, frame_number: int) -> TemporalWindow:
        return self._timeline.get_window(frame_number)

    def denoise_frame(self, frame_number: int) -> MultilayerFile:
        """Return the file of `frame_number` with its passes replaced."""
        window = self.get_window(frame_number)
        for neighbor in sorted(set(window.neighbors) - self._added_frames):
            self._add_frame(self._files[neighbor])
        file = MultilayerFile(self._files[frame_number].path)  # read again, so that only one file is in memory
        for layer_name, denoiser in self._layers.items():
            passes = file.layers[layer_name]
            for pass_name, image in denoiser.denoise_frame(window, passes).items():
                passes.replace_pass(pass_name, image)
        return file

    def _add_frame(self, input_file: InputFile) -> None:
        file = MultilayerFile(input_file.path)
        for name, sample_count in input_file.sample_counts.items():
            self._layers[name].add_frame(
                input_file.frame_number, file.layers[name], sample_count, input_file.color_space
            )
        self._added_frames.add(input_file.frame_number)


def run_command(options: Namespace) -> None:
    """Write each of `options.inputs` to `options.output` under its own name. Finished files are kept."""
    if options.output.suffix.lower() == ".exr" and not options.output.is_dir():
        raise RenderFlowError(f"--output must be a directory, got {options.output}")
    files = read_input_files(options.inputs)
    origins = {
        options.output / file.path.name: Origin("denoise", (file.path,), file.size)
        for file in files
        if not options.frames or options.frames[0] <= file.frame_number <= options.frames[1]
    }
    if not origins:
        raise RenderFlowError(f"no input has a frame number in --frames {options.frames[0]}-{options.frames[1]}")
    shots = split_into_shots(files)
    if len(files) > 1 and (single_frames := [file for shot in shots if len(shot) == 1 for file in shot.values()]):
        print_warning_once(
            f"{len(single_frames)} of {len(files)} files have no adjacent frame with the same camera and passes, and "
            f"are denoised as stills; the first is {single_frames[0].path}"
        )
    pipeline = Pipeline(options.model, options.device)
    checksum = pipeline.checksum
    with claim_outputs(origins, inputs=[file.path for file in files], overwrite=options.overwrite) as writer:
        for shot in shots:
            denoiser = ShotDenoiser(pipeline, shot)
            for frame_number, input_file in shot.items():
                if (output_path := options.output / input_file.path.name) not in origins:
                    continue
                window_paths = [shot[number].path for number in denoiser.get_window(frame_number).neighbors]
                fingerprint = _compute_fingerprint(checksum, window_paths)
                if not _is_finished(output_path, fingerprint):
                    with writer.write(output_path) as staging_path:
                        denoiser.denoise_frame(frame_number).write(staging_path, {FINGERPRINT_ATTRIBUTE: fingerprint})
                print(output_path, flush=True)


def _compute_fingerprint(model_checksum: str, input_paths: list[Path]) -> str:
    """Return a digest that changes with the version, the model, and any of the files that a frame depends on."""
    file_states = [(path.name, (file_stat := path.stat()).st_size, file_stat.st_mtime_ns) for path in input_paths]
    return hashlib.sha256(repr((__version__, model_checksum, file_states)).encode()).hexdigest()


def _is_finished(path: Path, fingerprint: str) -> bool:
    return find_origin(path) is not None and read_header(path).get(FINGERPRINT_ATTRIBUTE) == fingerprint
