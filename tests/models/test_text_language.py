import subprocess
import sys

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from antiphon.models.text_language import identifier


def test_the_identifier_loads_where_no_file_can_be_written():
    """A limit on the size of files stands for a temporary folder that is full."""
    code = """if True:
        import resource
        from antiphon.models.text_language import identifier
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        print(identifier(("de", "en")).classify("Das Wetter ist heute schön.")[0])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "de\n"


def test_it_gives_the_odds_of_py3langid_s_own_loader():
    theirs, languages = LanguageIdentifier.from_model_file(MODEL_FILE, True), ("de", "en", "ru")
    theirs.set_languages(list(languages))
    for text in ("Guten Tag", "in the hand", "Привет, мир"):
        assert identifier(languages).rank(text) == theirs.rank(text)
