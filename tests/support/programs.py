"""Lists in one message the programs that the tests need and that this machine lacks.

`make test` runs this first, before it installs anything, so it uses the standard library alone.
"""

import shutil
import sys

# For each Debian package, the names that its program may have.
NEEDED = {
    "default-jre-headless": ("java",),
    "maven": ("mvn",),
    "chromium": ("chromium", "chromium-browser"),
    "prometheus": ("prometheus",),
    "prometheus-alertmanager": ("prometheus-alertmanager", "alertmanager"),
}


def find(name):
    """Return the path of a needed program, under any of its names, or None."""
    [names] = [names for names in NEEDED.values() if name in names]
    return next(filter(None, map(shutil.which, names)), None)


def missing():
    return [package for package, names in NEEDED.items() if not find(names[0])]


if __name__ == "__main__" and (packages := missing()):
    sys.exit(
        "The tests use a real Kafka broker, browser and Prometheus, and need these on the PATH: "
        f"{', '.join(NEEDED[package][0] for package in packages)}.\n"
        f"On Debian: apt install {' '.join(packages)}"
    )
