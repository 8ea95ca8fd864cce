"""`make check-python-client` fails when the API and the client differ."""

import pytest

from gateway.app import create_app
from generator import __main__ as generator
from shared.settings import Settings


@pytest.fixture
def document(monkeypatch):
    """The OpenAPI document that the generator will read."""
    app = create_app(Settings(model="offline"))
    monkeypatch.setattr(generator, "create_app", lambda settings: app)
    return app.openapi()


def test_a_new_route_must_be_given_a_method(document):
    document["paths"]["/v1/kites"] = {"get": {"operationId": "list_kites", "tags": ["kites"]}}
    with pytest.raises(SystemExit, match=r"Name a method .* list_kites"):
        generator.main(check=True)


def test_a_removed_route_must_lose_its_method(document):
    del document["paths"]["/v1/me"]
    with pytest.raises(SystemExit, match="the API lacks: get_me"):
        generator.main(check=True)


@pytest.mark.slow
def test_a_new_field_fails_the_check_and_changes_no_file(document):
    models = generator.PACKAGE / "models.py"
    document["components"]["schemas"]["Chat"]["properties"]["kite"] = {"type": "string"}
    with pytest.raises(SystemExit, match=r"out of date: .*models\.py"):
        generator.main(check=True)
    assert "kite" not in models.read_text(encoding="utf-8")
