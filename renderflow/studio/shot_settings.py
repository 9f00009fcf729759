"""The settings of a queued shot, and the form that edits them."""

from dataclasses import dataclass, replace
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QFormLayout, QLineEdit, QPushButton, QWidget

from .widgets import create_row_layout

FILE_VALUE_LABEL = "As in the .blend file"


@dataclass(frozen=True)
class ShotSettings:
    """Each field is the `render` flag of its name, and a stored key. An empty value omits the flag."""

    output: str = ""
    format: str = "exr"
    frames: str = ""
    size: str = ""
    preset: str = ""
    keyframe_samples: str = ""
    cycles_device: str = ""
    device: str = ""
    run_scripts: bool = False
    ignore_scene_errors: bool = False

    def build_flags(self) -> list[str]:
        """Return the flags. A value is joined to its flag, so that it cannot be parsed as another one."""
        values = {f"--{name.replace('_', '-')}": value for name, value in vars(self).items() if value}
        return [flag if value is True else f"{flag}={value}" for flag, value in values.items()]


# Field name -> the label and the tooltip of its control.
CONTROLS = {
    "output": ("Output", "Directory of the frames. A relative path starts at the .blend file"),
    "format": ("Format", "EXR keeps every pass and view layer. Use PNG or MP4 for a finished picture"),
    "frames": ("Frames", "One frame or a range, such as 1-48. Use it to try a part of the shot"),
    "size": ("Size", "Width and height in pixels, such as 960x540. Lower it for a quick preview"),
    "preset": ("Preset", "Match Cycles for delivery, Draft for a fast preview, Best for less noise than Cycles"),
    "keyframe_samples": ("Samples", "Cycles samples of a full frame. Raise it if the result is noisy"),
    "cycles_device": ("Cycles on", "Device of Cycles and the denoiser. Select one to override the .blend file"),
    "device": ("Network on", "Device of the network. Select CPU if the GPU runs out of memory"),
    "run_scripts": ("Run scripts", "Run the file's Python scripts and drivers. Use it only for a file that you trust"),
    "ignore_scene_errors": ("Ignore scene errors", "Render although a texture is missing or a driver is blocked"),
}
# Field name -> the label of each value.
CHOICES = {
    "format": {"exr": "EXR, all passes", "png": "PNG", "mp4": "MP4"},
    "preset": {"": FILE_VALUE_LABEL, "match-cycles": "Match Cycles", "draft": "Draft", "best": "Best"},
    "cycles_device": {"": FILE_VALUE_LABEL}
    | {name.upper(): name for name in ("CPU", "OptiX", "CUDA", "HIP", "oneAPI", "Metal")},
    "device": {"": FILE_VALUE_LABEL, "auto": "Automatic", "cpu": "CPU", "cuda": "CUDA", "mps": "Metal"},
}


class ShotSettingsForm(QWidget):
    """One control per field of `ShotSettings`."""

    settings_edited = Signal(object)  # the new `ShotSettings`

    def __init__(self) -> None:
        super().__init__()
        self.controls: dict[str, QWidget] = {}
        self._settings = ShotSettings()
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        browse_button = QPushButton("Browse...")
        browse_button.setToolTip("Select the output directory in a dialog")
        browse_button.clicked.connect(self._browse_output_directory)
        for name, (label, tooltip) in CONTROLS.items():
            control = self.controls[name] = self._create_control(name, label)
            control.setToolTip(tooltip)
            if name == "output":
                layout.addRow(label, create_row_layout(control, browse_button))
            else:
                layout.addRow("" if isinstance(control, QCheckBox) else label, control)

    def set_settings(self, settings: ShotSettings) -> None:
        """Show `settings`, without emitting `settings_edited`."""
        self._settings = settings
        for name, control in self.controls.items():
            value = getattr(settings, name)
            if isinstance(control, QComboBox):
                control.setCurrentIndex(control.findData(value))
            elif isinstance(control, QCheckBox):
                control.setChecked(value)
            elif isinstance(control, QLineEdit) and control.text().strip() != value:  # `setText` moves the cursor
                control.setText(value)

    def _create_control(self, name: str, label: str) -> QWidget:
        set_value = partial(self._set_value, name)
        if name in CHOICES:
            combo = QComboBox()
            for value, choice_label in CHOICES[name].items():
                combo.addItem(choice_label, value)
            combo.activated.connect(lambda index: set_value(combo.itemData(index)))
            return combo
        if isinstance(getattr(self._settings, name), bool):
            checkbox = QCheckBox(label)
            checkbox.clicked.connect(lambda: set_value(checkbox.isChecked()))
            return checkbox
        line_edit = QLineEdit(placeholderText="Beside the .blend file" if name == "output" else FILE_VALUE_LABEL)
        line_edit.textEdited.connect(lambda text: set_value(text.strip()))
        return line_edit

    def _set_value(self, name: str, value: object) -> None:
        self.set_settings(replace(self._settings, **{name: value}))  # type: ignore[arg-type]
        self.settings_edited.emit(self._settings)

    def _browse_output_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Output directory", self._settings.output):
            self._set_value("output", directory)
