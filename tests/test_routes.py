import re

from antiphon import create_app
from tests import support


def test_the_manual_lists_every_route():
    page = (support.ROOT / "docs/routes.md").read_text()
    app = create_app(enable_controls=True, enable_lora=True)
    # The page shortens paths that begin alike, so a path is known by its last name.
    paths = [re.sub(r"/?\{.*?\}", "", route.path) for route in app.routes]
    names = {path.rpartition("/")[2] for path in paths if not path.startswith("/web/")}
    assert [name for name in names if not re.search(rf"/{re.escape(name)}[`/]", page)] == []
