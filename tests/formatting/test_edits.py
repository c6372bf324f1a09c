"""Replacements, fillers and redaction."""

import pytest

from antiphon.config.transcription import SpeechOptions
from antiphon.errors import RequestError
from tests.formatting.support import formatted, mistakes

CARD = "four five three nine one four eight eight zero three four three six four six seven"


def test_replacements_take_whole_words_and_the_longest_phrase():
    replace = {
        "jon": "John",
        "Jon Smyth": "Jon Smith, Jr",
        "acme": "Acme Inc",
        "twenty one pilots": "Twenty One Pilots",
        "route 66": "the Mother Road",
        '"Will"': "William",
        "e mail": "email",
        "you know": "",
        "北京": "Beijing",
    }
    table = """
Ask JON, or jon's son, not Jonas. > Ask John, or John's son, not Jonas.
It is acme. > It is Acme Inc.
We heard twenty one pilots on route sixty six. > We heard Twenty One Pilots on the Mother Road.
Will will e-mail. > William will email.
You know, it is, you know, late. > It is late.
"""
    assert mistakes(table, replace=replace) == []
    assert formatted("jon smyth", replace=replace) == "Jon Smith, Jr"
    assert formatted("cat dog", replace=["cat=dog", "dog=cat"]) == "dog cat"


def test_fillers_and_stutters_go_with_their_commas():
    table = """
Um, I, I, I think the the price was, uh, twenty um five dollars. > I think the price was $25.
So, um, we were we were th- there, uh. > So, we were there.
Uh. Hmm. It is in the in the ER. > It is in the ER.
He had had it, and knew that that was very very bad. No, no.
It is five five two, A A R O N. > It is 552, AARON.
Uh-huh, mm-hmm.
"""
    assert mistakes(table, remove_fillers=True) == []
    assert formatted("Äh, er geht um acht.", "de", remove_fillers=True) == "Er geht um acht."
    assert formatted("Um.", remove_fillers=True) == ""


REDACTED = {
    "credit_card": f"""
It is {CARD}, thanks. > It is [CREDIT_CARD], thanks.
4539-1488-0343-6467. > [CREDIT_CARD].
Forty five thirty nine, 1488, then oh three for three. Um, 64 67. > [CREDIT_CARD].
4,539,148,803,436,467 > [CREDIT_CARD]
Four five three nine. | One four eight eight. | Okay, zero | three. > [REDACTED]. [REDACTED]. Okay, [REDACTED] [REDACTED].
My card number is four | five. > My card number is [CREDIT_CARD] [CREDIT_CARD].
It is 4539 and | 1488 and | so on. > It is [REDACTED] and [REDACTED] and so on.
It is 4539 followed by 1488 space 0343 space 6467 today. > It is [CREDIT_CARD] today.
It is 4,539 14.88 0343 6,467. > It is [CREDIT_CARD].
My card is forty five, hold on a second, thirty nine. > My card is [CREDIT_CARD], hold on a second, [CREDIT_CARD].
I lost my card where 150 people saw it.
I live at 1204 Oak Street.
My card was charged $132 at 8:15 AM, two days ago.
In 1984 my ZIP was 70023, and my phone was 715-139-0787.
""",  # noqa: E501
    "pci": """
It expires oh five twenty seven and the CVV is one two three. > It expires [CREDIT_CARD_EXPIRATION] and the CVV is [CVV].
Sure, it's nine two seven. > Sure, it's [REDACTED].
It expires five slash twenty seven. > It expires [CREDIT_CARD_EXPIRATION] slash [CREDIT_CARD_EXPIRATION].
It expires in March twenty twenty seven. > It expires in [CREDIT_CARD_EXPIRATION].
""",  # noqa: E501
    "phone_number": """
Seven one five, one three nine, zero seven eight seven. One moment. > [PHONE_NUMBER]. One moment.
It is (715) 139-0787 now. > It is ([PHONE_NUMBER] now.
A: Seven one five. B: Okay. A: One three nine. > [REDACTED]. Okay. [REDACTED].
Try 715-139-0787, 715-139-0788. > Try [REDACTED].
Call me at two twelve, five fifty five, twelve thirty four. > Call me at [PHONE_NUMBER].
It costs $1,500,000 and 120 people came.
A million people came.
""",
    "ssn": """
It is one two three four five six seven eight nine. > It is [SSN].
It is 123-45-6789, 70023. > It is [REDACTED].
My phone is seven one five, one three nine, oh seven eight seven. > My phone is 715-139-0787.
""",
    "long_numbers": """
Account 88231907 has $2,500 since 2019. > Account [REDACTED] has $2,500 since 2019.
My PIN is nineteen eighty four. > My PIN is [REDACTED].
My account number is 12,345,678. > My account number is [REDACTED].
The PIN, I think, is twenty nineteen. > The PIN, I think, is [REDACTED].
It is AB12345 in room 214. > It is [REDACTED] in room 214.
""",
    "numbers": """
Two of 250 paid $25 at 11 AM on March 3rd. > Two of [REDACTED] paid [MONEY] at [TIME] on [DATE].
That's four fifty. > That's [REDACTED].
""",
    "aggressive_numbers": "No one has two, or 15. > No one has [REDACTED], or [REDACTED].",
    "email_address": """
It is ann dot lee at example dot com. > It is [EMAIL_ADDRESS].
Write to Ann Lee at gmail.com, or bo@example.org. > Write to [EMAIL_ADDRESS], or [EMAIL_ADDRESS].
It's L, E, E, at blue sky dot net today. > It's [EMAIL_ADDRESS] today.
My email is ann lee. | At example dot com. > My email is [EMAIL_ADDRESS]. [EMAIL_ADDRESS].
It's will at gmail dot com. > It's [EMAIL_ADDRESS].
It's contact at my company dot com. > It's [EMAIL_ADDRESS].
It's ann @ gmail.com. > It's [EMAIL_ADDRESS].
Look at me at 5 PM, on example.com.
Email is ann may lee junior. | Two. > Email is [EMAIL_ADDRESS]. [EMAIL_ADDRESS].
Stop at the next point.
It's ann at aol, that's A N N, thanks. > It's [EMAIL_ADDRESS], that's [EMAIL_ADDRESS], thanks.
The address is Elm, my email is ann at aol. > The address is Elm, my email is [EMAIL_ADDRESS].
Send it to me, so I can see it at example.com.
""",
}


@pytest.mark.parametrize("kind", REDACTED)
def test_each_kind_is_hidden_however_it_was_heard(kind):
    assert mistakes(REDACTED[kind], redact=kind) == []


NAMES = """
john michael smith junior
Mary Jane van der Berg the third
john a smith
john michael dot smith underscore junior nineteen ninety
it dot support dot team
john the builder and sons
J as in John, M as in Mary, smith
j o h n michael s m i t h junior
john, um, michael, capital S, smith, all one word
John Michael. Dot. Smith
I T desk north west
""".strip().splitlines()
ANNOUNCED_NAMES = ["born to run", "John. Michael. Smith", "john smith, that's S M I T H"]


@pytest.mark.parametrize("numbers", ["written", "unchanged"])
@pytest.mark.parametrize("host", ["gmail dot com", "blue sky dot net", "example.org"])
def test_no_part_of_a_long_name_in_an_address_is_left(host, numbers):
    said = [("So it was", name) for name in NAMES]
    said += [("My address is", name) for name in NAMES + ANNOUNCED_NAMES]
    table = "\n".join(f"{lead} {name} at {host}. > {lead} [EMAIL_ADDRESS]." for lead, name in said)
    assert mistakes(table, redact="email_address", numbers=numbers) == []


def test_redaction_needs_no_figures_and_leaves_the_other_words():
    said = f"Pay twenty dollars at two p.m. with {CARD}."
    expected = "Pay twenty dollars at two p.m. with [CREDIT_CARD]."
    assert formatted(said, redact="pci", numbers="unchanged") == expected
    assert formatted(said, redact="pci", numbers="spoken") == expected


def test_other_languages_are_redacted_or_else_hidden_whole():
    said = "Es ist null eins sieben eins, zwölf vierunddreißig, fünf sechs."
    assert formatted(said, "de", redact="phone_number") == "Es ist [PHONE_NUMBER]."
    assert formatted("Se on nolla neljä. Kiitos!", "fi", redact="pci") == "[REDACTED]. [REDACTED]!"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"redact": ["pci", "name"]}, "'name'"),
        ({"redact": True}, "'true'"),
        ({"replace": "cat"}, "FROM=TO"),
        ({"replace": "=dog"}, "FROM=TO"),
        ({"replace": [{"from": "a"}]}, '"to"'),
        ({"replace": "a=b\0"}, "of text"),
        ({"replace": ["a=b"] * 1001}, "at most 1000"),
        ({"numbers": "roman"}, "written or spoken"),
        ({"numbers": "spoken", "numerals": True}, "numerals"),
    ],
)
def test_bad_options_are_refused_by_name(options, named):
    with pytest.raises(RequestError, match=named):
        SpeechOptions(**options)
