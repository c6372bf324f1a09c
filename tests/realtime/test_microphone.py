import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.audio import opus, pcm
from antiphon.realtime.calls.microphone import Microphone
from antiphon.realtime.webrtc.peer import Peer

FORMAT = Peer.input
TONE = pcm.encode(0.3 * np.sin(np.arange(480 * 40, dtype=np.float32) * 2 * np.pi * 200 / 24_000))
_encoder = opus.PacketEncoder(24_000)
PACKETS = [bytes(_encoder.encode(TONE[at : at + 960])) for at in range(0, len(TONE), 960)]


def heard(order, first=0):
    microphone = Microphone(opus.PacketDecoder(), FORMAT)
    pushed = (
        microphone.push((first + n) % 2**16, PACKETS[n], at / 50) for at, n in enumerate(order)
    )
    return b"".join(pushed) + microphone.tick(len(order) / 50 + 0.1)


@given(
    st.integers(0, 2**16 - 1), st.sets(st.integers(1, 18)), st.sets(st.integers(0, 39), max_size=1)
)
def test_swapped_and_repeated_packets_change_nothing(first, swapped, repeated):
    order = [n ^ 1 if n // 2 in swapped else n for n in range(40)]
    order = [each for n in order for each in [n] * (1 + (n in repeated))]
    assert heard(order, first) == heard(range(40))


def test_a_lost_packet_is_concealed_and_takes_its_time():
    audio = pcm.decode(heard([n for n in range(40) if n != 20])).reshape(40, -1)
    assert audio[20].std() > 0.5 * audio[19].std()


def test_a_sender_s_pause_is_silence_for_a_while():
    microphone = Microphone(opus.PacketDecoder(), FORMAT)
    microphone.push(0, PACKETS[0], 0.0)
    audio = b"".join(microphone.tick(tick / 10) for tick in range(300))
    assert FORMAT.seconds(audio) == pytest.approx(12, abs=0.2) and not any(audio)


@pytest.mark.parametrize(("skips", "filled"), [(False, 0), (True, 1)])
def test_a_short_gap_is_the_network_s_unless_the_sender_leaves_pauses_out(skips, filled):
    microphone = Microphone(opus.PacketDecoder(), FORMAT)
    microphone.skips_pauses = skips
    microphone.push(0, PACKETS[0], 0.0)
    assert FORMAT.seconds(microphone.tick(1.0)) == filled


def test_a_flood_is_dropped():
    microphone = Microphone(opus.PacketDecoder(), FORMAT)
    assert FORMAT.seconds(b"".join(microphone.push(n, PACKETS[1], 0.0) for n in range(5000))) < 31


@given(st.lists(st.tuples(st.integers(0, 2**16 - 1), st.binary(max_size=40)), max_size=30))
def test_nonsense_does_not_keep_later_sound_out(packets):
    microphone = Microphone(opus.PacketDecoder(), FORMAT)
    for number, payload in packets:
        microphone.push(number, payload, 0.0)
    later = [microphone.push(n, PACKETS[1], 100 + n / 50) for n in range(600)]
    assert later[-1]
