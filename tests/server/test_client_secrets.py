import random

import pytest

from antiphon.errors import RequestError
from antiphon.server.client_secrets import mint, redeem

SESSION = {"instructions": "Sois bref, s’il te plaît."}


def test_any_server_with_the_same_keys_honours_a_secret_until_it_expires():
    secret = mint(("a", "b"), SESSION, expires_at=100)
    assert redeem(("b", "a"), secret, now=99) == SESSION
    with pytest.raises(RequestError, match="expired"):
        redeem(("a", "b"), secret, now=100)


def test_other_keys_or_other_claims_void_a_secret():
    secret, later = mint(("a",), SESSION, 100), mint(("a",), SESSION, 200)
    spliced = f"{later.partition('.')[0]}.{secret.partition('.')[2]}"
    for keys, offered in [(("b",), secret), ((), secret), (("a",), spliced), (("a",), "ek_é")]:
        with pytest.raises(RequestError, match="not one of this server's"):
            redeem(keys, offered, now=0)


@pytest.mark.parametrize(
    "instructions", [random.Random(0).randbytes(8000).hex(), "a" * 2**20], ids=len
)
def test_a_session_too_large_for_a_header_is_refused(instructions):
    with pytest.raises(RequestError, match=r"session\.update"):
        mint((), {"instructions": instructions}, 100)
