"""Checks a caller's SDP offer, and names the sections that lack the `a=mid` that aiortc needs."""

import itertools
import re
from typing import NamedTuple

from aiortc.sdp import SessionDescription, grouplines

from antiphon.errors import RequestError

_MAX_CHARACTERS, _MAX_SECTIONS = 2**16, 16
_OWN_MID = "unnamed-"


class PreparedOffer(NamedTuple):
    sdp: str
    bundle_tag: str | None  # the mid of the section whose transport the others share


def prepare(offer: str) -> PreparedOffer:
    """Check an offer and name its sections. Raises a refusal, or what aiortc's parser raises."""
    if len(offer) > _MAX_CHARACTERS:
        raise refusal(f"It is longer than {_MAX_CHARACTERS} characters.")
    if not offer.lstrip().startswith("v="):
        raise refusal("It is not SDP. Send the offer as the body, or as `sdp` in a form.")
    offer = _with_mids(offer)
    _check(description := SessionDescription.parse(offer))
    return PreparedOffer(offer, _tag(description))


def without_own_mids(answer: str) -> str:
    """Remove our names, as an answer names only what its offer did (RFC 9429, section 5.3.1)."""
    return re.sub(rf"a=mid:{_OWN_MID}\d+\r\n", "", answer)


def refusal(reason: str) -> RequestError:
    return RequestError(f"The offer is refused. {reason}", code="invalid_offer", param="sdp")


def _with_mids(offer: str) -> str:
    """Give each unnamed section the next unused mid of the BUNDLE, or else a new one."""
    description, (session, sections) = SessionDescription.parse(offer), grouplines(offer)
    mids = [media.rtp.muxId for media in description.media]
    unused = [mid for mid in _bundle(description) if mid not in mids]
    for index, (mid, lines) in enumerate(zip(mids, sections, strict=True)):
        if not mid:
            lines.append(f"a=mid:{unused.pop(0) if unused else f'{_OWN_MID}{index}'}")
    return "".join(f"{line}\r\n" for line in itertools.chain(session, *sections))


def _bundle(description: SessionDescription) -> list[str]:
    groups = (group.items for group in description.group if group.semantic == "BUNDLE")
    return list(map(str, next(groups, [])))


def _tag(description: SessionDescription) -> str | None:
    return next(iter(_bundle(description)), None)


def _check(description: SessionDescription) -> None:
    if len(description.media) > _MAX_SECTIONS:
        raise refusal(f"It has more than {_MAX_SECTIONS} sections.")
    served = [media for media in description.media if media.kind != "video"]
    if sorted(media.kind for media in served) not in (["audio"], ["application", "audio"]):
        found = ", ".join(media.kind for media in description.media)[:100] or "none"
        raise refusal(f"It needs one audio section, and may have a data channel. It has: {found}.")
    if len(served) > 1 and any(media.rtp.muxId not in _bundle(description) for media in served):
        raise refusal("Its audio and its data channel must be in one BUNDLE.")
    if (tag := _tag(description)) and all(media.rtp.muxId != tag for media in description.media):
        raise refusal("Its BUNDLE begins with a section that it does not have.")
    codecs = (codec for media in served for codec in media.rtp.codecs)
    if not any(codec.mimeType.lower() == "audio/opus" for codec in codecs):
        raise refusal("Its audio must include Opus.")
    if not all(media.dtls and media.dtls.fingerprints for media in served):
        raise refusal("It has no DTLS fingerprint.")
