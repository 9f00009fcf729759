"""The viewport's inference thread. It never calls bpy, and the main thread never blocks on it."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from ...core.viewport.frame import CyclesViewportImage, ViewportFrame, ViewportResult
from ...errors import RenderFlowError, translate_import_errors

if TYPE_CHECKING:
    from ...core.viewport.pipeline import ViewportPipeline


class InferenceSettings(NamedTuple):
    """The arguments of `ViewportPipeline`."""

    model: str
    device: str
    memory_limit: float  # gigabytes; 0 is automatic


class InferenceRequest(NamedTuple):
    frame: ViewportFrame
    cycles_image: CyclesViewportImage | None
    pass_name: str
    is_refinement: bool  # a full-resolution frame of a static view: it may be slow, so a change interrupts it


class InferenceResult(NamedTuple):
    request: InferenceRequest
    output: ViewportResult
    seconds: float


class InferenceWorker:
    """Run one task at a time. The first task imports torch and loads the weights.

    After an error, `pipeline` is None and `error_message` gives the cause.
    """

    def __init__(self, settings: InferenceSettings) -> None:
        self.settings = settings
        self.error_message = ""
        self.pipeline: ViewportPipeline | None = None
        self._executor = ThreadPoolExecutor(1, "RenderFlow viewport")
        self._interrupt_event = Event()
        self._future: Future[InferenceResult | None] | None = self._executor.submit(self._run_request, None)

    @property
    def is_running(self) -> bool:
        return self._future is not None and not self._future.done()

    @property
    def is_ready(self) -> bool:
        """Whether the last task has been collected, so that a request can be submitted."""
        return self._future is None

    def submit(self, request: InferenceRequest) -> None:
        self._interrupt_event.clear()
        self._future = self._executor.submit(self._run_request, request)

    def interrupt(self) -> None:
        """Cancel the running request if it is a refinement."""
        self._interrupt_event.set()

    def collect_result(self) -> InferenceResult | None:
        """Return the result of a finished request, or None if there is none. This does not block."""
        if self._future is None or not self._future.done():
            return None
        future, self._future = self._future, None
        return future.result()

    def _run_request(self, request: InferenceRequest | None) -> InferenceResult | None:
        """Load the pipeline if necessary, then run `request`, on the inference thread."""
        start_time = time.perf_counter()
        try:
            with translate_import_errors():
                from ...core.common.threads import InterruptibleMode, use_single_torch_thread
                from ...core.viewport.pipeline import ViewportPipeline
            if not self.pipeline:
                use_single_torch_thread()
                model, device, memory_limit = self.settings
                self.pipeline = ViewportPipeline(model, device, memory_limit=memory_limit)
            if request:
                with InterruptibleMode(self._interrupt_event) if request.is_refinement else nullcontext():
                    output = self.pipeline.render_frame(request.frame, request.cycles_image, request.pass_name)
                return InferenceResult(request, output, time.perf_counter() - start_time)
        except InterruptedError:
            pass
        except Exception as error:  # the viewport reports it, and falls back to Cycles' image
            self.pipeline, self.error_message = None, format_error(error)
        return None


def format_error(error: Exception) -> str:
    """Return the text of `error` for the viewport's status line."""
    return str(error) if isinstance(error, RenderFlowError) else f"The neural viewport stopped: {error!r}"
