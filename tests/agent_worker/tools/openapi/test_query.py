"""An argument adds only its own names to a query."""

import json

import pytest

from agent_worker.tools.openapi.document import read_document
from agent_worker.tools.openapi.requests import BadArguments, build_request
from shared.settings.tool_servers import OpenApiSettings
from tests.agent_worker.tools.openapi.rest_server import TEXT, document, parameter, ref

SCHEMAS = {
    "Page": {"type": "object", "properties": {"page": TEXT, "size": TEXT, "total": {"readOnly": True}}},
    "Sorted": {"allOf": [ref("Page"), ref("Sorted"), {"properties": {"sort": TEXT}}]},
}
OPEN = {"type": "object", "additionalProperties": TEXT}
PARAMETERS = [
    parameter("q", "query"),
    parameter("size", "query"),
    parameter("paging", "query", ref("Page")),
    parameter("sorting", "query", {"anyOf": [ref("Sorted"), {"type": "null"}]}),
    parameter("scope", "query", OPEN | {"properties": {"team": TEXT, "View": TEXT}}),
    parameter("where", "query", OPEN, style="deepObject"),
    parameter("pairs", "query", OPEN, explode=False),
]


def read(*parameters):
    paths = {"/tasks?view=mine&where[owner]=me": {"get": {"operationId": "list", "parameters": parameters}}}
    settings = OpenApiSettings(spec="tasks.json", base_url="http://127.0.0.1")
    return read_document(json.dumps(document(paths, schemas=SCHEMAS)).encode(), settings)


def query_for(**arguments):
    [operation] = read(*PARAMETERS).operations
    return build_request(operation.endpoint, arguments, "http://127.0.0.1", {}).url.params.multi_items()


@pytest.mark.parametrize(
    ("arguments", "added"),
    [
        ({"paging": {"page": 2, "size": None}, "size": 5}, [("page", "2"), ("size", "5")]),
        ({"sorting": {"page": 2, "sort": "due"}}, [("page", "2"), ("sort", "due")]),
        ({"where": {"a&q": "b", "c": {"d": 1}}}, [("where[a&q]", "b"), ("where[c][d]", "1")]),
        ({"pairs": {"q": "x&y"}}, [("pairs", "q,x&y")]),
    ],
)
def test_an_object_is_sent_in_its_parameters_style(arguments, added):
    assert query_for(**arguments) == [("view", "mine"), ("where[owner]", "me"), *added]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"paging": {"_method": "DELETE"}}, "paging takes no _method. It takes: page, size."),
        ({"paging": {"q": "other"}}, "paging takes no q"),
        ({"paging": {"total": 1}}, "paging takes no total"),
        ({"scope": {"admin": True}}, "scope takes no admin"),
        ({"size": 5, "paging": {"size": 500}}, "paging cannot set size"),
        ({"paging": {"page": 1}, "sorting": {"page": 2}}, "sorting cannot set page"),
        ({"scope": {"View": "all"}}, "scope cannot set View"),
        ({"where": {"owner": "boss"}}, "where cannot set where[owner]"),
        ({"where": {"owner": {"not": "me"}}}, "where cannot set where[owner][not]"),
        ({"where": "all"}, "where cannot set where"),
        ({"where": {"a]x[owner": "boss"}}, "cannot have a square bracket"),
    ],
)
def test_an_object_cannot_add_or_replace_a_parameter(arguments, advice):
    with pytest.raises(BadArguments) as refusal:
        query_for(**arguments)
    assert advice in str(refusal.value)


def test_a_parameter_that_the_path_fixes_or_that_could_be_any_other_is_not_offered():
    fixed, anything = parameter("view", "query", required=True), parameter("extra", "query", OPEN)
    [operation] = read(parameter("q", "query"), fixed, anything).operations
    assert list(operation.parameters["properties"]) == ["q"]
    assert read(anything | {"required": True}).left_out == {
        "list": "its query parameter extra is an object that declares no properties"
    }
