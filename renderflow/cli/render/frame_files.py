"""The output files of `render`. Each is saved with the fingerprint of its job, so that the job can resume."""

import hashlib
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import bpy

from ... import __version__
from ...capture.fingerprint import compute_blend_fingerprint
from ...capture.scene.sequencer import get_passes_layers
from ...core.common.frame import Frame
from ...core.pipeline import Pipeline
from ...exporters.passes_file import PASSES_SUFFIX, write_frame
from ...outputs.file_names import format_frame_number
from ...outputs.policy import OutputWriter
from ...outputs.records import find_record, read_records
from .image_metadata import FINGERPRINT_METADATA_KEY, is_intact_image, read_image_metadata

FINGERPRINT_LENGTH = 32  # hexadecimal digits


def compute_job_fingerprint(options: Namespace, scene: bpy.types.Scene, pipeline: Pipeline) -> str:
    """Hash every input that affects a frame's file. The frame range is not one of them."""
    render_settings, settings = scene.render, scene.renderflow
    job_inputs = (
        (__version__, bpy.app.version_string, pipeline.checksum, compute_blend_fingerprint()),
        (render_settings.resolution_x, render_settings.resolution_y, render_settings.resolution_percentage),
        (settings.keyframe_interval, settings.keyframe_samples, settings.use_denoiser),
        (settings.preset, settings.auto_keyframe_interval, settings.auto_guide_samples, settings.guide_samples),
        (options.still, options.save_passes, options.run_scripts, settings.use_compositor_passes),
    )
    return hashlib.sha256(repr(job_inputs).encode()).hexdigest()[:FINGERPRINT_LENGTH]


@dataclass(frozen=True)
class FrameFiles:
    """The image and passes files of one job."""

    directory: Path
    file_format: str  # "exr" or "png"
    fingerprint: str
    image_name: str | None = None  # of a job of one frame, if the user chose it

    @property
    def metadata(self) -> dict[str, str]:
        return {FINGERPRINT_METADATA_KEY: self.fingerprint}

    def get_path(self, frame_number: int) -> Path:
        return self.directory / (self.image_name or f"{format_frame_number(frame_number)}.{self.file_format}")

    def get_passes_paths(self, scene: bpy.types.Scene, frame_number: int) -> dict[str, Path]:
        """Return the passes file of each enabled view layer. Its name includes the layer's if there are several."""
        layer_names = [layer.name for layer in get_passes_layers(scene, frame_number)]
        stem = self.get_path(frame_number).stem
        stems = {name: stem if len(layer_names) == 1 else f"{stem}.{quote(name, safe=' ')}" for name in layer_names}
        return {name: self.directory / f"{stem}{PASSES_SUFFIX}" for name, stem in stems.items()}

    def find_unfinished(self, frame_numbers: Iterable[int]) -> list[int]:
        """Return the frames whose image is missing, is corrupt, or has another job's fingerprint."""
        return [frame_number for frame_number in frame_numbers if not self._is_valid(self.get_path(frame_number))]

    def is_stale_file_output(self, path: Path) -> bool:
        """Return whether the file of a File Output node has been deleted, or replaced by another job.

        A node may write no file, for example for a disabled pass, so a missing file alone does not count.
        """
        if records := read_records(path):
            record = find_record(path) or records[0]
            return record.job_id != self.fingerprint or not path.exists()
        return not path.parent.exists()

    def save_passes(self, writer: OutputWriter, scene: bpy.types.Scene, layer_name: str, frame: Frame) -> None:
        """Write the passes file of one view layer, for the scene's current frame."""
        with writer.write(self.get_passes_paths(scene, scene.frame_current)[layer_name]) as staging_path:
            write_frame(staging_path, frame)

    def _is_valid(self, path: Path) -> bool:
        """Return whether the image at `path` is intact, and has this job's fingerprint in its record or its metadata.

        The sequencer's output has no metadata, and a copy of a frame has no record.
        """
        if not path.is_file():
            return False
        if record := find_record(path):
            return record.job_id == self.fingerprint
        attributes = read_image_metadata(path).attributes
        return attributes.get(FINGERPRINT_METADATA_KEY) == self.fingerprint and is_intact_image(path)
