"""A `renderflow` command in a subprocess, so that a crash or a cancellation does not affect the window."""

import sys

from PySide6.QtCore import QObject, QProcess, Signal

ROOT_PACKAGE = __name__.rsplit(".", 2)[0]
CANCELED_MESSAGE = "Canceled"


class CommandProcess(QObject):
    """Runs one command at a time, and reports its output through signals."""

    line_received = Signal(str)  # a line of standard output
    finished = Signal(str)  # the error message, which is empty on success

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.stderr_lines: list[str] = []  # of the last command that finished
        self._is_canceled = False
        self._process = QProcess(self)
        self._process.readyReadStandardOutput.connect(self._read_stdout)
        self._process.finished.connect(self._handle_exit)

    @property
    def is_running(self) -> bool:
        return self._process.state() != QProcess.ProcessState.NotRunning

    def start(self, *arguments: object) -> None:
        """Start `renderflow` with `arguments`, without waiting for it."""
        self._is_canceled = False
        self._process.start(sys.executable, ["-m", ROOT_PACKAGE, *map(str, arguments)])

    def cancel(self) -> None:
        """Kill the process, and wait for it. Commands write atomically, so only the current frame is lost."""
        self._is_canceled = True
        self._process.kill()
        self._process.waitForFinished()

    def _read_stdout(self) -> None:
        while self._process.canReadLine():
            self.line_received.emit(self._process.readLine().toStdString().rstrip())

    def _handle_exit(self, exit_code: int, exit_status: QProcess.ExitStatus) -> None:
        self._read_stdout()
        stderr = bytes(self._process.readAllStandardError().data()).decode(errors="replace")
        self.stderr_lines = stderr.strip().splitlines()
        self.finished.emit(self._get_error_message(exit_code, exit_status))

    def _get_error_message(self, exit_code: int, exit_status: QProcess.ExitStatus) -> str:
        if self._is_canceled:
            return CANCELED_MESSAGE
        if exit_status == QProcess.ExitStatus.CrashExit:
            return "The process crashed"
        if exit_code == 0:
            return ""
        # The prefix is "renderflow: error: " or, for a usage error, "renderflow COMMAND: error: ".
        last_line = self.stderr_lines[-1] if self.stderr_lines else ""
        return last_line.partition(": error: ")[2] or f"Failed with exit status {exit_code}"
