from typing import NamedTuple


class SpeakerTurn(NamedTuple):
    """A span in which one speaker talks. Turns of different speakers may overlap."""

    start: float  # seconds
    end: float
    speaker: int  # speakers who are known by name have the lowest numbers
