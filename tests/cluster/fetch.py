"""Fetches what the cluster's tests need, while there is still a network."""

from antiphon.models.files import hub
from tests import support

hub.fetch(support.SPEECH_MODEL)
support.speak("Ready.")
