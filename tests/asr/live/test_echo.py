import pytest

from antiphon.asr.live.echo import EchoGate
from antiphon.asr.live.events import TurnDetection
from antiphon.audio.vad import FRAME

LOUD, SOFT = 0.2, 0.01


@pytest.mark.parametrize(
    ("quiet_frames", "opening", "muted"), [(20, LOUD, False), (3, LOUD, True), (20, SOFT, True)]
)
def test_soft_syllables_are_heard_only_after_loud_ones_on_a_line_without_echo(
    quiet_frames, opening, muted
):
    gate = EchoGate()
    gate.configure(TurnDetection(echo_level=0.1))
    for index, level in enumerate([0] * quiet_frames + [opening] * 3, 1):
        gate.feed(index * FRAME, level, voiced=level > 0, passed=level == LOUD)
    assert gate.is_faint(SOFT) is muted


@pytest.mark.parametrize(("quiet_frames", "muted"), [(20, False), (3, True)])
def test_one_loud_frame_opens_the_gate_only_on_a_line_without_echo(quiet_frames, muted):
    gate = EchoGate()
    gate.configure(TurnDetection(echo_level=0.1))
    for index, level in enumerate([0] * quiet_frames + [LOUD], 1):
        gate.feed(index * FRAME, level, voiced=level > 0, passed=False)
    assert gate.is_faint(SOFT) is muted
