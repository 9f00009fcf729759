"""A cache of displayed frames with a memory bound, which background threads fill ahead of the playhead."""

import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice

from PySide6.QtCore import QObject, Qt, Signal

from .frame_view import FrameRequest, FrameView, load_frame_view

MAX_CACHE_BYTES = 2 * 2**30  # 258 images of 1920x1080
MAX_CACHED_FRAME_COUNT = 1000  # bounds the work of `prefetch` for small images
THREAD_COUNT = min(4, os.cpu_count() or 1)  # each holds all passes of one file


class FrameCache(QObject):
    """Loads the requests that `prefetch` lists, and evicts the others once it is full."""

    frame_loaded = Signal()
    _load_finished = Signal(object, object)  # the request and its future, from a background thread

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.max_bytes = MAX_CACHE_BYTES
        self.byte_count = 0
        self._views: dict[FrameRequest, FrameView] = {}  # oldest first
        self._pending_requests: set[FrameRequest] = set()
        self._executor = ThreadPoolExecutor(THREAD_COUNT)
        self._load_finished.connect(self._store_view, Qt.ConnectionType.QueuedConnection)

    @property
    def is_loading(self) -> bool:
        return bool(self._pending_requests)

    def get_view(self, request: FrameRequest) -> FrameView | None:
        return self._views.get(request)

    def prefetch(self, requests: Iterable[FrameRequest]) -> None:
        """Load as many of `requests` as fit, in their order. Call this again after each `frame_loaded`."""
        needed_requests: dict[FrameRequest, None] = {}  # an ordered set
        byte_count = view_byte_count = 0
        for request in islice(requests, MAX_CACHED_FRAME_COUNT):
            if view := self._views.get(request):
                view_byte_count = view.byte_count  # also the estimate for those that follow
            byte_count += view_byte_count
            if needed_requests and byte_count > self.max_bytes:
                break
            needed_requests[request] = None
        for request in [request for request in self._views if request not in needed_requests]:
            if self.byte_count > self.max_bytes or len(self._views) > MAX_CACHED_FRAME_COUNT:
                self.byte_count -= self._views.pop(request).byte_count
        for request in needed_requests:
            if len(self._pending_requests) >= THREAD_COUNT:
                break
            if request not in self._views and request not in self._pending_requests:
                self._pending_requests.add(request)
                future = self._executor.submit(load_frame_view, request)
                future.add_done_callback(partial(self._load_finished.emit, request))

    def close(self) -> None:
        """Wait for the threads, which must not outlive this object."""
        self._executor.shutdown()

    def _store_view(self, request: FrameRequest, future: Future[FrameView]) -> None:
        self._pending_requests.remove(request)
        error = future.exception()
        view = self._views[request] = FrameView(messages=[f"Unexpected {error!r}"]) if error else future.result()
        self.byte_count += view.byte_count
        self.frame_loaded.emit()
