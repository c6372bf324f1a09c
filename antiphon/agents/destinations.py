"""Where a call may be transferred to."""

import re
from typing import Any


def destination_uri(destination: Any) -> str:
    """Return the URI of a number, however it is spaced, or check a URI that will go in a header."""
    number = re.sub(r"[ ().-]", "", text := str(destination)).removeprefix("tel:")
    uri = f"tel:{number}" if re.fullmatch(r"\+?\d+", number) else text
    if not re.fullmatch(r"(sips?|tel):[!#-;=?-~]{1,500}", uri):
        raise ValueError("A destination is a number or a URI, such as sip:desk@example.org")
    return uri
