"""Fetch the programs named, or all that the tests use."""

import sys

from tests.services.programs import PROGRAMS, Missing, program

failed = False
for name in sys.argv[1:] or PROGRAMS:
    try:
        print(f"{name}: {program(name)}", flush=True)
    except Missing as error:
        print(error, file=sys.stderr)
        failed = True
sys.exit(failed)
