"""The benchmark of account sizes has a case for all that the product offers."""

from benchmarks.account_size.run import without_a_case


async def test_every_route_and_command_has_a_case_or_a_reason(stack):
    openapi = await stack.user().get("/openapi.json")
    assert without_a_case(openapi) == []
    openapi["paths"]["/v1/new"] = {"get": {}}
    assert without_a_case(openapi) == ["GET /v1/new"]
