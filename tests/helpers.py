import subprocess
import sys
import textwrap
import threading
import time


def eventually(condition, seconds=20):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.01)


def run_script(source, folder, seconds=60):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    quiet = ["-W", "ignore:This process"]  # From 3.12, Python warns of any fork that has threads.
    done = subprocess.run(
        [sys.executable, *quiet, script], cwd=folder, capture_output=True, text=True, timeout=seconds
    )
    assert done.returncode == 0, done.stderr
    return done


class Peak:
    """Counts how many calls are inside it at once."""

    def __init__(self):
        self.now = self.most = 0
        self._lock = threading.Lock()

    def __enter__(self):
        with self._lock:
            self.now += 1
            self.most = max(self.most, self.now)

    def __exit__(self, *exception):
        with self._lock:
            self.now -= 1


def statuses(batch):
    return [outcome.status for outcome in batch.results]
