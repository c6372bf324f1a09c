"""Whether words sound as if the speaker has more to say."""

import re

# English words that rarely end a sentence. Whisper closes even a broken-off one with a full stop.
_LEADING_ON = re.compile(
    r"\b(a|an|the|my|your|our|their|and|but|or|because|if|although|unless|whether|than|while"
    r"|to|of|for|with|from|at|about|into|between|um+|uh+|er+m?|hm+|i|i'm|i'd|i'll|it's|very"
    r"|is|are|was|were|would like|let me (see|think)|such as)\W*$",
    re.IGNORECASE,
)


def doubt(text: str) -> float:
    """From 0 for a finished sentence to 1 for one that is plainly not."""
    text = text.rstrip(" \"'”’»)")
    if not text or text.endswith(("?", "!", "？", "！", "؟")):
        return 0.0
    if text.endswith(("...", "…", ",", "，", "、", "-", "—", ":", ";")) or _LEADING_ON.search(text):
        return 1.0
    return 0.0 if text.endswith((".", "。", "।")) else 0.25
