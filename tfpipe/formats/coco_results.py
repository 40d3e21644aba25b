"""COCO's file of results, as pycocotools' `loadRes` reads it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def write(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    # There may be many millions, so they are written one by one.
    with path.open("w") as file:
        file.write("[")
        file.writelines(",\n" * (number > 0) + json.dumps(entry) for number, entry in enumerate(entries))
        file.write("]\n")
