"""Find the files that a user names by a path, a folder or a pattern."""

import glob
import os

from evalmesh.files.errors import InputError

STDIN = "-"


def files_at(location: str) -> list[str]:
    """Return the files that a path or a pattern stands for. A folder of Parquet files is one table."""
    if not os.path.exists(location) and any(each in location for each in "*?["):
        return sorted(filter(os.path.isfile, glob.glob(location, recursive=True)))
    if not os.path.isdir(location):
        return [location]
    inside = glob.glob(os.path.join(glob.escape(location), "**"), recursive=True)
    found = sorted(filter(os.path.isfile, inside))
    return [location] if any(each.lower().endswith(".parquet") for each in found) else found


def find_files(location: str) -> list[str]:
    """Return those that there is anything to read in. A log that has just been rotated is empty."""
    found = files_at(location)
    if found != [location] and not (found := list(filter(os.path.getsize, found))):
        raise InputError("there is no file with anything in it here.", location)
    return found
