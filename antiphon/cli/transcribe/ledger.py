"""Which recording and which settings each transcript in a folder came from."""

import json
from pathlib import Path
from typing import NamedTuple

NAME = ".antiphon-transcripts.jsonl"
VERSION = 1


class Origin(NamedTuple):
    """What an output was made from, as digests, so that a folder reveals no paths or prompts."""

    recording: str  # its content
    place: str  # its path
    settings: dict[str, str]


class Ledger:
    """A file in each folder, to which lines are only added. An output's last line counts."""

    def __init__(self, assumed: dict[str, str]) -> None:
        """`assumed` are the settings of a line that was written before they existed."""
        self._assumed = assumed
        self._folders: dict[Path, dict[str, Origin]] = {}

    def origin_of(self, output: Path) -> Origin | None:
        if output.parent not in self._folders:
            self._folders[output.parent] = _read(output.parent / NAME)
        origin = self._folders[output.parent].get(output.name)
        return origin and origin._replace(settings=self._assumed | origin.settings)

    def record(self, output: Path, origin: Origin) -> None:
        line = {"version": VERSION, "output": output.name, **origin._asdict()}
        with (output.parent / NAME).open("a") as file:
            file.write(f"\n{json.dumps(line)}")  # on a line of its own, even after a crash
        self._folders.get(output.parent, {})[output.name] = origin


def _read(path: Path) -> dict[str, Origin]:
    origins = {}
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            fields = json.loads(line)
            origins[fields["output"]] = Origin(*(fields[name] for name in Origin._fields))
        except (KeyError, TypeError, ValueError):  # cut short: its output counts as unrecorded
            continue
    return origins
