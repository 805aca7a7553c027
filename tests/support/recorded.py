"""Results recorded in the lab, without their verdicts. Each file is LIMIT.VARIANT.json.gz."""

import gzip
import json
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "diagnosis/recorded"
NAMES = sorted(file.name.removesuffix(".json.gz") for file in _FOLDER.iterdir())


def recorded(name, **fields):
    """The result, with `fields` added to its spec."""
    result = json.loads(gzip.decompress((_FOLDER / f"{name}.json.gz").read_bytes()))
    result["spec"]["json"].update({key.replace("_", "-"): value for key, value in fields.items()})
    return result
