"""The photo tab, which runs `pbr`, `decompose` or `relight` on the selected photos."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from PySide6.QtCore import QItemSelectionModel
from PySide6.QtGui import QImage
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFileDialog,
    QListWidget,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from ..core.common.color import linear_to_srgb
from ..core.photo.photo import make_thumbnail
from ..errors import RenderFlowError
from ..exporters.material_files import GLTF_SUFFIX, PREVIEW_SUFFIX
from ..exporters.photos import read_photo
from ..limits import MAX_LIGHT_PHOTO_COUNT, MAX_STRENGTH, MIN_LIGHT_PHOTO_COUNT
from ..models.relight.light_attributes import NAMED_LIGHTS
from ..models.relight.light_setup import LIGHT_RANGES, SETUP_RANGES, Light
from .command_process import CommandProcess
from .queue_item import get_output_directory
from .widgets import WipeView, create_row_layout, create_status_label, tensor_to_qimage

PREVIEW_MAX_DIMENSION = 1600  # pixels
LIST_MAX_HEIGHT = 110  # pixels
HDR_SUFFIXES = (".exr", ".hdr")
CUSTOM_LIGHT = "custom"  # the prompt that selects the spin boxes
LIGHT_STEPS = {"azimuth": 15, "elevation": 15, "softness": 0.1}


class PhotoPage(QWidget):
    """Lists the photos and their results, and compares a result with its photo. No result is ever overwritten."""

    def __init__(self) -> None:
        super().__init__()
        self._photo_paths: list[Path] = []
        self._results: list[tuple[Path, Path]] = []  # (photo path, result path)
        self._active_photo_path = Path()  # the input of the latest command
        self._first_result_index = 0  # of the latest command
        self.process = CommandProcess(self)
        self.wipe_view = WipeView()
        self.status_label = create_status_label()
        self.photo_list = QListWidget()
        self.photo_list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.result_list = QListWidget()
        self.photo_list.setMaximumHeight(LIST_MAX_HEIGHT)
        self.result_list.setMaximumHeight(LIST_MAX_HEIGHT)
        self.tileable_checkbox = QCheckBox("Tileable")
        self.prompt_combo = QComboBox(editable=True)
        self.prompt_combo.addItems([*NAMED_LIGHTS, CUSTOM_LIGHT])
        self.light_spinboxes = {name: _create_light_spinbox(name) for name in LIGHT_STEPS}
        self.ratio_spinbox = QDoubleSpinBox(maximum=SETUP_RANGES["ratio"][1], prefix="Key to Fill ")
        self.ratio_spinbox.setSpecialValueText("Key to Fill: Auto")
        self.ratio_spinbox.setToolTip("Raise it for darker shadows. At 0, the light's own ratio applies")
        self.mask_path = ""
        self.mask_button = QPushButton("Mask...")
        self.mask_button.setCheckable(True)
        self.mask_button.setToolTip("Choose an image that is white where the photo is relit. Click again to clear it")
        self.strength_spinbox = QDoubleSpinBox(maximum=MAX_STRENGTH, value=1, singleStep=0.1, prefix="Strength ")
        self.surface_button = QPushButton("Surface Maps")
        self.multi_light_button = QPushButton("Multi-Light Maps")
        self.multi_light_button.setToolTip(
            f"Measure the real relief. Select {MIN_LIGHT_PHOTO_COUNT} to {MAX_LIGHT_PHOTO_COUNT} photos with the same "
            "view, each lit from another side"
        )
        self.scene_button = QPushButton("Scene Maps")
        self.relight_button = QPushButton("Relight")
        self.cancel_button = QPushButton("Cancel")
        self._build_layout()
        self._connect_signals()
        self._set_status("")

    def add_photo(self, path: Path) -> None:
        """Append the photo at `path` to the list, and select it."""
        self._photo_paths.append(path)
        self.photo_list.addItem(path.name)
        self.photo_list.setCurrentRow(len(self._photo_paths) - 1, QItemSelectionModel.SelectionFlag.ClearAndSelect)

    @property
    def _selected_photo_path(self) -> Path:
        return self._photo_paths[self.photo_list.currentRow()]

    def _list_selected_photos(self) -> list[Path]:
        return [self._photo_paths[row] for row in sorted(index.row() for index in self.photo_list.selectedIndexes())]

    def _build_layout(self) -> None:
        maps_toolbar = create_row_layout(
            self.surface_button, self.multi_light_button, self.tileable_checkbox, self.scene_button, self.cancel_button
        )
        maps_toolbar.insertStretch(maps_toolbar.indexOf(self.cancel_button))
        relight_toolbar = create_row_layout(
            self.relight_button,
            self.prompt_combo,
            *self.light_spinboxes.values(),
            self.ratio_spinbox,
            self.strength_spinbox,
            self.mask_button,
        )
        relight_toolbar.setStretchFactor(self.prompt_combo, 1)
        layout = QVBoxLayout(self)
        layout.addLayout(maps_toolbar)
        layout.addLayout(relight_toolbar)
        layout.addWidget(self.wipe_view, 1)
        layout.addLayout(create_row_layout(self.photo_list, self.result_list))
        layout.addWidget(self.status_label)

    def _connect_signals(self) -> None:
        self.surface_button.clicked.connect(lambda: self._start_pbr())
        self.multi_light_button.clicked.connect(
            lambda: self._start_pbr("--multi-light", photo_paths=self._list_selected_photos())
        )
        self.photo_list.itemSelectionChanged.connect(self._update_buttons)
        self.scene_button.clicked.connect(lambda: self._start_command("decompose"))
        self.relight_button.clicked.connect(self._start_relight)
        self.mask_button.clicked.connect(self._choose_mask)
        self.prompt_combo.currentTextChanged.connect(self._update_buttons)
        self.cancel_button.clicked.connect(self.process.cancel)
        self.photo_list.currentRowChanged.connect(lambda row_index: self._show_images(self._photo_paths[row_index]))
        self.result_list.currentRowChanged.connect(lambda row_index: self._show_images(*self._results[row_index]))
        self.process.line_received.connect(self._add_result)
        self.process.finished.connect(self._handle_process_finished)

    def _start_pbr(self, *flags: str, photo_paths: Sequence[Path] = ()) -> None:
        tiling_flags = ["--tileable"] if self.tileable_checkbox.isChecked() else []
        self._start_command("pbr", *flags, *tiling_flags, photo_paths=photo_paths)

    def _start_relight(self) -> None:
        is_hdr = self._selected_photo_path.suffix.lower() in HDR_SUFFIXES
        prompt = self.prompt_combo.currentText()
        light_fields = ",".join(f"{name}={spinbox.value()}" for name, spinbox in self.light_spinboxes.items())
        flags = [f"--lamp={light_fields}" if prompt == CUSTOM_LIGHT else f"--light={prompt}"]
        flags.append(f"--strength={self.strength_spinbox.value()}")
        if ratio := self.ratio_spinbox.value():
            flags.append(f"--ratio={ratio}")
        if self.mask_path:
            flags.append(f"--mask={self.mask_path}")
        self._start_command("relight", *flags, output_suffix=".exr" if is_hdr else ".png")

    def _choose_mask(self) -> None:
        self.mask_path = "" if self.mask_path else QFileDialog.getOpenFileName(self, "Mask")[0]
        self.mask_button.setChecked(bool(self.mask_path))

    def _start_command(
        self, command_name: str, *flags: str, output_suffix: str = "", photo_paths: Sequence[Path] = ()
    ) -> None:
        """Run a command on `photo_paths`, or the current photo. It writes the first unused `COMMAND_N` + suffix."""
        photo_paths = photo_paths or [self._selected_photo_path]
        photo_path = self._active_photo_path = photo_paths[0]
        self._first_result_index = len(self._results)
        output_directory = get_output_directory(photo_path)
        candidate_paths = (output_directory / f"{command_name}_{index}{output_suffix}" for index in count(1))
        output_path = next(path for path in candidate_paths if not path.exists())
        self.process.start(command_name, *photo_paths, f"--output={output_path}", *flags)
        self._set_status("Working...")

    def _add_result(self, line: str) -> None:
        """List the path that the command printed as `line`, and select the command's first result."""
        result_path = Path(line)
        self._results.append((self._active_photo_path, result_path))
        self.result_list.addItem(str(result_path.relative_to(self._active_photo_path.parent)))
        self.result_list.setCurrentRow(self._first_result_index)

    def _handle_process_finished(self, error_message: str) -> None:
        self._set_status(error_message or " ".join(self.process.stderr_lines) or "Done")

    def _show_images(self, *paths: Path) -> None:
        """Show a photo, or a photo and a result, in the wipe."""
        try:
            self.wipe_view.labels = ("Photo", "Result") if len(paths) > 1 else ()
            self.wipe_view.set_images(*map(_load_preview, paths))
            self._set_status("")
        except RenderFlowError as error:
            self.wipe_view.set_images(None)
            self._set_status(str(error))

    def _set_status(self, message: str) -> None:
        self.status_label.setText(message)
        self._update_buttons()

    def _update_buttons(self) -> None:
        """Enable the buttons that apply."""
        is_group_selected = MIN_LIGHT_PHOTO_COUNT <= len(self._list_selected_photos()) <= MAX_LIGHT_PHOTO_COUNT
        self.multi_light_button.setEnabled(is_group_selected and not self.process.is_running)
        for button in (self.surface_button, self.scene_button, self.relight_button):
            button.setEnabled(bool(self._photo_paths) and not self.process.is_running)
        self.cancel_button.setEnabled(self.process.is_running)
        for spinbox in self.light_spinboxes.values():
            spinbox.setVisible(self.prompt_combo.currentText() == CUSTOM_LIGHT)


def _create_light_spinbox(field_name: str) -> QDoubleSpinBox:
    spinbox = QDoubleSpinBox(prefix=f"{field_name.title()} ", decimals=1, singleStep=LIGHT_STEPS[field_name])
    spinbox.setRange(*LIGHT_RANGES[field_name])
    spinbox.setValue(getattr(Light(), field_name))
    return spinbox


def _load_preview(path: Path) -> QImage:
    """Read an image as an sRGB thumbnail. A depth map is unbounded, so it is Reinhard-mapped first."""
    if path.name.endswith(GLTF_SUFFIX):  # shown by its preview on a sphere
        path = path.with_name(path.name.removesuffix(GLTF_SUFFIX) + PREVIEW_SUFFIX)
    photo = read_photo(path)
    image = make_thumbnail(photo.color if photo.alpha is None else photo.color * photo.alpha, PREVIEW_MAX_DIMENSION)
    if path.name.endswith("_depth.exr"):
        image = image / (1 + image)
    return tensor_to_qimage(linear_to_srgb(image))
