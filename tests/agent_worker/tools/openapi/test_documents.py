import json

import jsonschema
import pytest

from agent_worker.tools.openapi.document import read_document
from agent_worker.tools.toolbox import open_toolbox
from shared.errors import StartupError
from shared.settings import Settings
from shared.settings.tool_servers import OpenApiSettings
from tests.agent_worker.tools.openapi.provider_rules import broken_rules
from tests.agent_worker.tools.openapi.rest_server import TASKS, TEXT, body, document, parameter, ref
from tests.support.waiting import eventually

NOWHERE = "http://127.0.0.1:1"


def read(given, **settings):
    data = given if isinstance(given, bytes) else json.dumps(given).encode()
    return read_document(data, OpenApiSettings(spec="-", base_url=NOWHERE, **settings))


def posting(schema, version="3.1.0", **schemas):
    return document({"/a": {"post": {"requestBody": body(schema)}}}, version, schemas=schemas)


def test_a_recursive_schema_holds_at_every_depth():
    schemas = {each.id: each.parameters for each in read(TASKS).operations}
    assert [list(broken_rules(*each)) for each in schemas.items()] == [[]] * 5
    is_valid = jsonschema.Draft202012Validator(schemas["create_task"]).is_valid
    assert is_valid({"title": "a", "steps": [{"title": "b", "steps": [{"title": "c"}]}]})
    assert not is_valid({"title": "a", "steps": [{"title": "b", "steps": [{}]}]})


def test_the_forms_of_3_0_become_json_schema():
    properties = {
        "id": TEXT | {"readOnly": True},
        "size": {"type": "number", "nullable": True, "minimum": 0, "exclusiveMinimum": True, "example": 1},
        "example": TEXT | {"required": True},
    }
    [operation] = read(posting({"properties": properties, "required": ["id", "size"]}, "3.0.3")).operations
    assert (operation.id, operation.parameters["required"]) == ("post_a", ["size"])
    size = {"type": ["number", "null"], "exclusiveMinimum": 0}
    assert operation.parameters["properties"] == {"size": size, "example": TEXT}


def test_a_long_chain_of_references_is_cut_to_size():
    chain = {f"S{n}": {"properties": {"a": ref(f"S{n + 1}"), "b": ref(f"S{n + 1}")}} for n in range(2000)}
    [operation] = read(posting({"oneOf": [ref("S0")]}, **chain, S2000=TEXT), max_schema_bytes=1000).operations
    assert len(json.dumps(operation.parameters)) < 2000
    assert list(broken_rules(operation.id, operation.parameters)) == []


def test_yaml_as_people_save_it():
    text = """\ufeffopenapi: 3.0.0
paths:
  /a:
    get:
      parameters:
        - {name: on, in: query, required: true, schema: {enum: [no, 2027-01-01, =]}}
      responses: {200: {description: OK}}
"""
    [operation] = read(text.replace("\n", "\r\n").encode()).operations
    assert operation.parameters["properties"] == {"on": {"enum": ["no", "2027-01-01", "="]}}
    assert operation.parameters["required"] == ["on"]


async def test_an_operation_that_cannot_be_used_costs_only_itself(api, tmp_path):
    (file := tmp_path / "schema.json").write_text(json.dumps(TEXT))
    bodies = {
        "fine": body(TEXT),
        "remote": body({"$ref": f"{api.url}/schema.json"}),
        "file": body({"$ref": file.as_uri()}),
        "circle": body(ref("Circle")),
        "upload": body(TEXT, "multipart/form-data"),
        "invalid": body({"type": "text"}),
    }
    paths = {f"/{id_}": {"post": {"operationId": id_, "requestBody": each}} for id_, each in bodies.items()}
    paths["@127.0.0.1/"] = {"get": {"operationId": "host"}}
    paths["/placeless"] = {"get": {"operationId": "placeless", "parameters": [parameter("a", "body")]}}
    paths["/again"] = {"get": {"operationId": "fine"}}
    found = read(document(paths, schemas={"Circle": ref("Circle")}), operations=["*", "misspelt"])
    assert [each.endpoint.path for each in found.operations] == ["/fine"]
    assert found.left_out.keys() == {*bodies, "host", "placeless", "misspelt"}
    assert all("not in the document" in found.left_out[each] for each in ("remote", "file"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "FileNotFound"),
        ('{"swagger": "2.0"}', "no OpenAPI 3"),
        ("{", "neither JSON"),
        (" " * 200, "larger"),
    ],
)
async def test_a_bad_file_stops_the_start(tmp_path, content, cause):
    if content:
        (tmp_path / "api.json").write_text(content)
    server = {"spec": str(tmp_path / "api.json"), "base_url": NOWHERE, "max_spec_bytes": 100}
    with pytest.raises(StartupError, match=cause):
        async with open_toolbox(Settings(openapi={"pm": server})):
            pass


async def test_a_document_may_come_late_and_change_and_its_tools_outlast_an_outage(api, monkeypatch):
    monkeypatch.setattr("agent_worker.tools.openapi.server._RETRY_SECONDS", 0.01)
    settings = Settings(openapi={"pm": api.settings("late", refresh_seconds=0.01)}, tools=["pm__*"])
    async with open_toolbox(settings) as toolbox:
        assert toolbox.tools() == {}
        api.documents["late"] = TASKS
        await eventually(lambda: "pm__get_task" in toolbox.tools())
        api.documents["late"] = posting(TEXT)
        await eventually(lambda: list(toolbox.tools()) == ["pm__post_a"])
        del api.documents["late"]
        await eventually(lambda: toolbox.openapi_servers["pm"].failure)
        assert list(toolbox.tools()) == ["pm__post_a"]
