"""Custom Qt widgets, a wipe comparison and a timeline with keyframe markers, and layout helpers."""

from collections.abc import Callable, Collection

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, QRectF, QSize, QSizeF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QTransform, QWheelEvent
from PySide6.QtWidgets import QHBoxLayout, QLabel, QPushButton, QSlider, QStyle, QWidget
from torch import Tensor

BACKGROUND_COLOR = QColor("#1d1d1d")
KEYFRAME_COLOR = QColor("#e8a317")
KEYFRAME_MARKER_RADIUS = 5  # pixels
LABEL_BACKGROUND_COLOR = QColor(0, 0, 0, 170)
LABEL_MARGIN = 8  # pixels
MIN_ZOOM, MAX_ZOOM = 0.25, 256  # relative to the size that fits
WHEEL_DELTA_PER_DOUBLING = 360  # three notches


def tensor_to_qimage(srgb: Tensor) -> QImage:
    """Convert a (3, H, W) sRGB image in [0, 1] to an 8-bit `QImage` that owns its data, in Qt's fastest format."""
    pixels = (255 * srgb).round().byte().permute(1, 2, 0).contiguous().numpy()
    height, width, channel_count = pixels.shape
    image = QImage(pixels.data, width, height, channel_count * width, QImage.Format.Format_RGB888)
    return image.convertToFormat(QImage.Format.Format_RGB32)


def create_row_layout(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def create_button(label: str, tooltip: str, on_click: Callable[[], None]) -> QPushButton:
    button = QPushButton(label)
    button.setToolTip(tooltip)
    button.clicked.connect(on_click)
    return button


def create_status_label() -> QLabel:
    """Create a label that does not interpret HTML, because a message may quote the user's text."""
    return QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=True)


class WipeView(QWidget):
    """Shows two labeled images, one on each side of a divider that the left button drags.

    The wheel zooms, and the other buttons pan.
    """

    pixel_hovered = Signal(object)  # a `QPoint` in the left image, or None

    def __init__(self) -> None:
        super().__init__()
        self.images: tuple[QImage | None, QImage | None] = None, None
        self.labels: tuple[str, ...] = ()  # from left to right
        self.divider_position = 0.5  # a fraction of the widget's width, so that no zoom hides it
        self._zoom = 1.0  # relative to the size that fits
        self._center = QPointF(0.5, 0.5)  # the point at the widget's center, in fractions of the image
        self._drag_position = QPointF()
        self.setMinimumSize(320, 200)
        self.setMouseTracking(True)

    def set_images(self, left_image: QImage | None = None, right_image: QImage | None = None) -> None:
        self.images = left_image, right_image
        self.update()

    def zoom_to_fit(self) -> None:
        self._zoom, self._center = 1.0, QPointF(0.5, 0.5)
        self.update()

    def zoom_to_pixels(self) -> None:
        """Show one pixel of the image on each pixel of the screen."""
        if image := self.images[0]:
            self._zoom *= image.width() / self.devicePixelRatioF() / self.get_image_rect().width()
            self.update()

    def get_image_rect(self) -> QRectF:
        """Return the image's rectangle in the widget's coordinates. It may exceed the widget."""
        image_rect = QRectF(self.rect())
        if image := self.images[0] or self.images[1]:
            size = QSizeF(image.size()).scaled(image_rect.size(), Qt.AspectRatioMode.KeepAspectRatio) * self._zoom
            offset = QPointF(self._center.x() * size.width(), self._center.y() * size.height())
            image_rect = QRectF(image_rect.center() - offset, size)
        return image_rect

    def paintEvent(self, event: QPaintEvent) -> None:  # noqa: N802
        left_image, right_image = self.images
        divider_x = round(self.divider_position * self.width()) if right_image else self.width()
        left_rect = QRect(0, 0, divider_x, self.height())
        right_rect = self.rect().adjusted(divider_x, 0, 0, 0)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), BACKGROUND_COLOR)
            for index, (image, clip_rect) in enumerate(((left_image, left_rect), (right_image, right_rect))):
                if image:
                    painter.setClipRect(clip_rect)
                    self._draw_image(painter, image)
                    if index < len(self.labels):
                        self._draw_label(painter, self.labels[index], is_right=bool(index))
            if right_image:
                painter.fillRect(QRect(divider_x, 0, 1, self.height()), Qt.GlobalColor.white)

    def _draw_image(self, painter: QPainter, image: QImage) -> None:
        """Draw only the visible pixels: a magnified image can exceed the painter's coordinate range."""
        image_rect = self.get_image_rect()
        scale_x, scale_y = image_rect.width() / image.width(), image_rect.height() / image.height()
        transform = QTransform(scale_x, 0, 0, scale_y, image_rect.x(), image_rect.y())
        source_rect = QRectF(transform.inverted()[0].mapRect(QRectF(self.rect())).toAlignedRect() & image.rect())
        is_minified = scale_x * self.devicePixelRatioF() < 1 - 1e-6  # magnified pixels stay sharp
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, is_minified)
        painter.drawImage(transform.mapRect(source_rect), image, source_rect)

    def _draw_label(self, painter: QPainter, text: str, *, is_right: bool) -> None:
        size = self.fontMetrics().size(0, text) + QSize(2 * LABEL_MARGIN, LABEL_MARGIN)
        x = self.width() - size.width() - LABEL_MARGIN if is_right else LABEL_MARGIN
        label_rect = QRect(QPoint(x, LABEL_MARGIN), size)
        painter.fillRect(label_rect, LABEL_BACKGROUND_COLOR)
        painter.setPen(Qt.GlobalColor.white)
        painter.drawText(label_rect, Qt.AlignmentFlag.AlignCenter, text)

    def mousePressEvent(self, event: QMouseEvent) -> None:  # noqa: N802
        self._drag_position = event.position()
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:  # noqa: N802
        position = event.position()
        if event.buttons() == Qt.MouseButton.LeftButton and self.images[1]:
            self.divider_position = min(max(position.x() / self.width(), 0), 1)
            self.update()
        elif event.buttons():
            self._move_point(self._to_image_fraction(self._drag_position), position)
        self._drag_position = position
        pixel = None
        if (image := self.images[0]) and self.get_image_rect().contains(position):
            point = self._to_image_fraction(position)
            x, y = int(point.x() * image.width()), int(point.y() * image.height())
            pixel = QPoint(min(x, image.width() - 1), min(y, image.height() - 1))
        self.pixel_hovered.emit(pixel)

    def leaveEvent(self, event: QEvent) -> None:  # noqa: N802
        self.pixel_hovered.emit(None)

    def wheelEvent(self, event: QWheelEvent) -> None:  # noqa: N802
        point = self._to_image_fraction(event.position())
        self._zoom = min(max(self._zoom * 2 ** (event.angleDelta().y() / WHEEL_DELTA_PER_DOUBLING), MIN_ZOOM), MAX_ZOOM)
        self._move_point(point, event.position())

    def _to_image_fraction(self, position: QPointF) -> QPointF:
        image_rect = self.get_image_rect()
        offset = position - image_rect.topLeft()
        return QPointF(offset.x() / image_rect.width(), offset.y() / image_rect.height())

    def _move_point(self, point: QPointF, position: QPointF) -> None:
        """Pan so that `point`, in fractions of the image, is at the widget's `position`. The image stays in view."""
        center = self._center + point - self._to_image_fraction(position)
        self._center = QPointF(min(max(center.x(), 0), 1), min(max(center.y(), 0), 1))
        self.update()


class TimelineSlider(QSlider):
    """A slider with a diamond at each keyframe. Its values are indices into a sequence's frame numbers."""

    def __init__(self) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self.keyframe_indices: Collection[int] = ()
        self.setMinimumHeight(36)
        self.setToolTip("Drag, or press the arrow keys, to step through the frames. Diamonds mark full frames")

    def index_to_x(self, index: int) -> float:
        """Return the x coordinate in pixels of the handle's center when the value is `index`."""
        handle_width = self.style().pixelMetric(QStyle.PixelMetric.PM_SliderLength)
        return handle_width / 2 + QStyle.sliderPositionFromValue(0, self.maximum(), index, self.width() - handle_width)

    def paintEvent(self, event: QPaintEvent) -> None:  # noqa: N802
        super().paintEvent(event)
        radius = KEYFRAME_MARKER_RADIUS
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(KEYFRAME_COLOR)
            for x in map(self.index_to_x, self.keyframe_indices):
                vertices = (x, 0), (x + radius, radius), (x, 2 * radius), (x - radius, radius)
                painter.drawPolygon([QPointF(*vertex) for vertex in vertices])
