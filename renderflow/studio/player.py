"""Playback of a shot, and its comparison with its guide or with Cycles."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import chain

from PySide6.QtCore import QPoint, Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QLabel, QVBoxLayout, QWidget

from .command_process import CANCELED_MESSAGE, CommandProcess
from .frame_cache import FrameCache
from .frame_view import COMBINED_PASS, FrameRequest, FrameView, ImageSource, ViewOptions
from .queue_item import RENDERING, RenderQueueItem
from .widgets import TimelineSlider, WipeView, create_button, create_row_layout, create_status_label

FPS_WINDOW = 24  # frames
CYCLES_BUTTON_LABELS = {False: "Render with Cycles", True: "Stop Cycles"}  # by whether it is running


class SequencePlayer(QWidget):
    """Shows the frames of a queue item. Its files are read on other threads, so the controls never wait."""

    def __init__(self) -> None:
        super().__init__()
        self._item: RenderQueueItem | None = None
        self._cycles_item: RenderQueueItem | None = None  # of the latest Cycles render
        self._cycles_error = ""
        self._options = ViewOptions()
        self._hovered_pixel: QPoint | None = None
        self._next_frame_time = 0.0
        self._frame_times: deque[float] = deque(maxlen=FPS_WINDOW)
        self._playback_timer = QTimer(self, singleShot=True, timerType=Qt.TimerType.PreciseTimer)
        self.cache = FrameCache(self)
        self.process = CommandProcess(self)
        self.wipe_view = WipeView()
        self.timeline = TimelineSlider()
        self.frame_label = QLabel()
        self.pixel_label = QLabel(textFormat=Qt.TextFormat.PlainText)
        self.pixel_label.setMinimumWidth(1)  # a long text must not widen the window
        self.status_label = create_status_label()
        self.layer_combo = _create_combo("View layer to show. Composite is the compositor's output")
        self.pass_combo = _create_combo("Pass to show. Use it to check a matte, the depth or a light pass")
        self.source_combos = [self._create_source_combo(source) for source in self._options.sources]
        self.map_checkbox = QCheckBox("Difference map")
        self.map_checkbox.setToolTip("Show where the two sides differ. Use it to find what to zoom in on")
        self.exposure_spinbox = QDoubleSpinBox(minimum=-10, maximum=10, singleStep=0.5, decimals=1, prefix="Exposure ")
        self.exposure_spinbox.setToolTip("Stops before the view transform. Use it to inspect shadows or highlights")
        self.cycles_button = create_button(
            "", "Render this frame with Cycles, to compare with before you approve the shot", self._toggle_cycles_render
        )
        self.play_button = create_button("Play", "Loop at the scene's frame rate. Use it to find flicker", self._play)
        self.play_button.setCheckable(True)
        self._build_layout()
        self._connect_signals()
        self._update_view()

    def set_item(self, item: RenderQueueItem | None) -> None:
        """Show the frames of `item`, or a placeholder for None."""
        if item is not self._item:
            self._cycles_error = ""
            self.wipe_view.set_images(None)
        self._item = item
        frame_numbers, keyframes = (item.progress.frame_numbers, item.progress.keyframes) if item else ([], set())
        self.timeline.keyframe_indices = [index for index, number in enumerate(frame_numbers) if number in keyframes]
        self.timeline.setRange(0, max(len(frame_numbers) - 1, 0))
        self.timeline.update()
        self._update_view()

    def stop(self) -> None:
        """End the playback, the Cycles render and the cache's threads, as the window closes."""
        self.play_button.setChecked(False)
        self.process.cancel()
        self.set_item(None)
        self.cache.close()

    def _create_source_combo(self, default_source: ImageSource) -> QComboBox:
        combo = _create_combo("Image on this side of the wipe. The guide is the quick Cycles render behind a frame")
        combo.addItems([source.value for source in ImageSource])
        combo.setCurrentText(default_source.value)
        return combo

    def _build_layout(self) -> None:
        fit_button = create_button("Fit", "Show the whole image", self.wipe_view.zoom_to_fit)
        pixels_button = create_button("100%", "Show actual pixels, to judge noise", self.wipe_view.zoom_to_pixels)
        image_row = create_row_layout(QLabel("Layer"), self.layer_combo, QLabel("Pass"), self.pass_combo)
        image_row.addStretch()
        image_row.addLayout(create_row_layout(self.exposure_spinbox, fit_button, pixels_button))
        left_combo, right_combo = self.source_combos
        wipe_row = create_row_layout(QLabel("Left"), left_combo, QLabel("Right"), right_combo, self.map_checkbox)
        wipe_row.addStretch()
        wipe_row.addWidget(self.cycles_button)
        layout = QVBoxLayout(self)
        layout.addLayout(image_row)
        layout.addLayout(wipe_row)
        layout.addWidget(self.wipe_view, 1)
        self.frame_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Frame 00000, 000.0 fps"))
        layout.addLayout(create_row_layout(self.play_button, self.timeline, self.frame_label))
        layout.addWidget(self.status_label)
        layout.addWidget(self.pixel_label)

    def _connect_signals(self) -> None:
        self.layer_combo.textActivated.connect(lambda name: self._set_options(layer_name=name))
        self.pass_combo.textActivated.connect(lambda name: self._set_options(pass_name=name))
        self.exposure_spinbox.valueChanged.connect(lambda stops: self._set_options(exposure=stops))
        self.map_checkbox.toggled.connect(lambda is_checked: self._set_options(show_map=is_checked))
        for combo in self.source_combos:
            combo.currentIndexChanged.connect(self._apply_sources)
        self.timeline.valueChanged.connect(self._update_view)
        self.cache.frame_loaded.connect(self._update_view)
        self.wipe_view.pixel_hovered.connect(self._handle_hover)
        self._playback_timer.timeout.connect(self._advance_frame)
        self.process.finished.connect(self._handle_cycles_finished)

    def _set_options(self, **values: object) -> None:
        self._options = self._options._replace(**values)  # type: ignore[arg-type]
        self._update_view()

    def _apply_sources(self) -> None:
        self._set_options(sources=tuple(ImageSource(combo.currentText()) for combo in self.source_combos))

    def _handle_hover(self, pixel: QPoint | None) -> None:
        self._hovered_pixel = pixel
        if not self.play_button.isChecked():
            self._update_view()

    def _iterate_requests(self, first_index: int) -> Iterator[tuple[int, FrameRequest]]:
        """Yield the timeline index and the request of each viewable frame, in one loop from `first_index` on."""
        if not (item := self._item) or item.rendered_settings.format == "mp4":
            return
        frame_numbers = item.progress.frame_numbers
        for index in chain(range(first_index, len(frame_numbers)), range(min(first_index, len(frame_numbers)))):
            if frame_numbers[index] in item.progress.finished_frames:
                yield index, FrameRequest(item, item.revision, frame_numbers[index], self._options)

    def _update_view(self) -> None:
        """Show the current frame if it is cached, and have the cache load it and the frames that follow."""
        item, current_index, is_playing = self._item, self.timeline.value(), self.play_button.isChecked()
        upcoming_frames = self._iterate_requests(current_index)
        index, request = next(upcoming_frames, (None, None))
        has_frame = request is not None and index == current_index
        self.play_button.setEnabled(request is not None)
        self.exposure_spinbox.setEnabled(not item or item.rendered_settings.format == "exr")
        self.cycles_button.setEnabled(has_frame or self.process.is_running)
        self.cycles_button.setText(CYCLES_BUTTON_LABELS[self.process.is_running])
        self.frame_label.setText(self._format_frame_label())
        self.pixel_label.clear()
        if not (item and request and has_frame):
            self._show_view(FrameView(messages=[_explain_missing_frame(item)]))
            return
        requests = [request]
        if self._hovered_pixel is not None and not is_playing:
            requests.append(request._replace(keep_values=True))
            self._show_pixel(self._hovered_pixel, self.cache.get_view(requests[-1]))
        should_read_ahead = is_playing or item.status != RENDERING  # otherwise it would slow the render down
        following_requests = (following for _, following in upcoming_frames if should_read_ahead)
        self.cache.prefetch(chain(requests, following_requests))
        if view := self.cache.get_view(request):
            self._show_view(view)
        else:
            self.status_label.setText("Loading...")

    def _format_frame_label(self) -> str:
        if not self._item or not (frame_numbers := self._item.progress.frame_numbers):
            return ""
        label = f"Frame {frame_numbers[min(self.timeline.value(), len(frame_numbers) - 1)]}"
        if self.play_button.isChecked() and len(times := self._frame_times) > 1 and times[-1] > times[0]:
            label += f", {(len(times) - 1) / (times[-1] - times[0]):.1f} fps"
        return label

    def _show_view(self, view: FrameView) -> None:
        self.wipe_view.labels = tuple(view.labels)
        self.wipe_view.set_images(*view.images)
        self.status_label.setText(self._cycles_error or ". ".join(view.messages))
        _set_choices(self.layer_combo, view.layer_names, view.layer_name)
        _set_choices(self.pass_combo, view.pass_names, view.pass_name)

    def _show_pixel(self, pixel: QPoint, view: FrameView | None) -> None:
        """Show the stored values at `pixel`, whose row is counted from the bottom, as in Blender."""
        if view and view.passes:
            x, y, height = pixel.x(), pixel.y(), view.images[0].height()
            values = [f"{label}: {render_pass.format_pixel(x, y)}" for label, render_pass in view.passes.items()]
            self.pixel_label.setText("    ".join([f"X {x}  Y {height - 1 - y}", *values]))

    def _play(self) -> None:
        self._frame_times.clear()
        self._next_frame_time = time.monotonic()
        self._playback_timer.start(0)
        self._update_view()

    def _advance_frame(self) -> None:
        """Step to the next frame if it is cached, so that none is skipped, and schedule the next step."""
        index, request = next(self._iterate_requests(self.timeline.value() + 1), (0, None))
        if not (request and self.play_button.isChecked()):
            self.play_button.setChecked(False)
            return
        current_index, _ = next(self._iterate_requests(self.timeline.value()))
        # Only the frames from a rendered one on are being loaded, and a full cache may hold just that one.
        if self.cache.get_view(request) or current_index != self.timeline.value() or not self.cache.is_loading:
            self._frame_times.append(time.monotonic())
            self.timeline.setValue(index)
        # The deadlines accumulate, because the timer has whole milliseconds.
        now = time.monotonic()
        self._next_frame_time = max(self._next_frame_time + 1 / request.item.progress.fps, now)
        self._playback_timer.start(round(1000 * (self._next_frame_time - now)))

    def _toggle_cycles_render(self) -> None:
        if self.process.is_running:
            self.process.cancel()
        elif item := self._item:
            self._cycles_item, self._cycles_error = item, ""
            self.play_button.setChecked(False)
            self.process.start(*item.build_cycles_arguments(item.progress.frame_numbers[self.timeline.value()]))
        self._update_view()

    def _handle_cycles_finished(self, error_message: str) -> None:
        """Select the comparison with the new frame, if its shot is still shown."""
        self._cycles_error = "" if error_message == CANCELED_MESSAGE else error_message
        if (item := self._cycles_item) and not error_message:
            item.revision += 1
            if item is self._item:
                self._options = self._options._replace(layer_name=item.progress.view_layers[0], pass_name=COMBINED_PASS)
                for combo, source in zip(self.source_combos, ViewOptions().sources, strict=True):
                    combo.setCurrentText(source.value)
        self._update_view()


def _create_combo(tooltip: str) -> QComboBox:
    combo = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
    combo.setToolTip(tooltip)
    return combo


def _set_choices(combo: QComboBox, names: list[str], current_name: str) -> None:
    """Fill `combo`, unless it already has these items: its menu may be open."""
    if names != [combo.itemText(index) for index in range(combo.count())]:
        combo.clear()
        combo.addItems(names)
    if combo.currentText() != current_name:
        combo.setCurrentText(current_name)
    combo.setEnabled(len(names) > 1)


def _explain_missing_frame(item: RenderQueueItem | None) -> str:
    if not item:
        return "Drop .blend files or photos here"
    if not item.progress.frame_numbers:
        return "Starting..." if item.is_scheduled else "Check the shot's settings, and press Start"
    if item.rendered_settings.format == "mp4":
        return "Open Output plays the MP4 once it is done. To inspect frames here, render EXR or PNG"
    return "This frame is not rendered yet"
