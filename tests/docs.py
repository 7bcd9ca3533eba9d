"""Run the examples on a page of the docs.

Python blocks run in order as one script. One whose first line is `# NAME.py` (or another file name)
is saved instead. The `$ ` lines of console blocks run in a shell. Other blocks are only shown.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")


def script_for(page):
    lines = ["import pathlib as _pathlib, subprocess as _subprocess"]
    for language, text in BLOCK.findall(Path(page).read_text()):
        if named := FILE_NAME.match(text):
            content = text[named.end() :]
            lines.append(f"_pathlib.Path({named[1]!r}).write_text({content!r})")
        elif language == "python":
            lines.append(text)
        elif language == "console":
            for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.MULTILINE):
                lines.append(f"_subprocess.run({command!r}, shell=True, check=True)")
    return "\n".join(lines)


def run_page(page, folder, env=None):
    script = Path(folder) / "page.py"
    script.write_text(script_for(page))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **(env or {})}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{page}\n{done.stdout[-3000:]}\n{done.stderr[-6000:]}"
    return done.stdout
