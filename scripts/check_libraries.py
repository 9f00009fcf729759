"""Name, in one line, the system libraries that the installed `bpy` and Qt wheels link to and this machine lacks."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

BINARIES = ("bpy/__init__.so", "PySide6/Qt/plugins/platforms/libqoffscreen.so")


def find_missing_libraries(site_packages: Path) -> list[str]:
    """Return the file names of the shared libraries that the dynamic linker cannot resolve."""
    binaries = [path for name in BINARIES if (path := site_packages / name).exists()]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    return sorted(set(re.findall(r"(\S+) => not found", listing)))


if __name__ == "__main__" and sys.platform == "linux":
    if missing_libraries := find_missing_libraries(Path(sysconfig.get_path("platlib"))):
        sys.exit(f"Missing system libraries: {', '.join(missing_libraries)}. .ci/run lists their Debian packages.")
