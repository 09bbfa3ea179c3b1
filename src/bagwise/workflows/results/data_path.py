"""Where a results folder's scans came from. A path can hold a patient's name, so it is private."""

import json
import os
import secrets
from pathlib import Path

from bagwise.utils.files import PathLike, write_atomically
from bagwise.workflows.options import Reading

DATA_PATH = "data-path.DO-NOT-SHARE.json"


def write_data_path(folder: Path, data: PathLike, reading: Reading | None) -> None:
    """Note DATA, and the options that decide its pixels, in a file that only the owner can read."""
    reading = reading or Reading()
    stored = {
        "data": os.path.realpath(data),
        "image_window": reading.image_window,
        "series": dict(reading.series),
        # The folder's manifest has this file's digest, from which a path could be guessed back.
        "salt": secrets.token_hex(16),
    }
    write_atomically(folder / DATA_PATH, json.dumps(stored, indent=2), private=True)


def read_data_path(folder: Path) -> tuple[Path, Reading] | None:
    """None if the file is absent, damaged or another user's."""
    try:
        stored = json.loads((folder / DATA_PATH).read_bytes())
        reading = Reading(image_window=stored["image_window"], series=stored["series"])
        return Path(stored["data"]), reading
    except (OSError, ValueError, LookupError, TypeError):
        return None
