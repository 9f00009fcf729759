"""The doctor's latest report, and its box in the preferences."""

import textwrap
from dataclasses import dataclass, field

from bpy.types import UILayout

from ...diagnostics import Check
from ..background_task import BackgroundTask

RUN_OPERATOR_ID, COPY_OPERATOR_ID = "renderflow.run_doctor", "renderflow.copy_doctor_report"
STATUS_ICONS = {"ok": "CHECKMARK", "warning": "ERROR", "error": "CANCEL"}
LINE_WIDTH = 72  # characters


@dataclass
class DoctorReport:
    checks: list[Check] = field(default_factory=list)
    task: BackgroundTask[list[Check]] | None = None  # None unless the test render is running


doctor_report = DoctorReport()


def draw_doctor_report(layout: UILayout) -> None:
    """Draw the doctor's buttons, and each check with its remedy."""
    row = layout.row()
    row.operator(RUN_OPERATOR_ID, text="Checking..." if doctor_report.task else "Check Setup", icon="VIEWZOOM")
    row.operator(COPY_OPERATOR_ID, icon="COPYDOWN")
    column = layout.column(align=True)
    for check in doctor_report.checks:
        lines = textwrap.wrap(f"{check.name}: {check.detail}", LINE_WIDTH) + textwrap.wrap(check.remedy, LINE_WIDTH)
        for index, line in enumerate(lines):
            column.label(text=line, icon="BLANK1" if index else STATUS_ICONS[check.status])
