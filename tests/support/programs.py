"""Says in one message which programs the tests need and this machine lacks.

`make test` runs this first, before it installs anything, so it uses the standard library alone.
"""

import shutil
import sys

# Each program, and the Debian package that has it.
PACKAGES = {
    "java": "default-jre-headless",
    "mvn": "maven",
    "node": "nodejs",
    "npm": "npm",
    "chromium": "chromium",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "alertmanager": "prometheus-alertmanager",
    "amtool": "prometheus-alertmanager",
}
OTHER_NAMES = {"chromium": "chromium-browser", "alertmanager": "prometheus-alertmanager"}


def find(program):
    return shutil.which(program) or shutil.which(OTHER_NAMES.get(program, program))


if __name__ == "__main__" and (missing := [name for name in PACKAGES if not find(name)]):
    sys.exit(
        "The tests use a real Kafka broker (on Java 17 or later), Node 20 or later, a browser and "
        f"Prometheus, and need these on the PATH: {', '.join(missing)}.\n"
        f"On Debian: apt install {' '.join(dict.fromkeys(PACKAGES[name] for name in missing))}"
    )
