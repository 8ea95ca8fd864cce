"""Usage and feedback across users and organisations, as JSON and as CSV."""

import codecs
import csv
import io

import pytest
from prometheus_client import REGISTRY

NAMES = ["=1+1", "+1", "-1", "@sum", "\t=1", 'a;=1,"b"\nc', "ada"]


@pytest.fixture(scope="module", autouse=True)
async def calls(shared_stack):
    for org, name in [(None, "ada"), ("acme", "ada"), ("acme", "ada"), ("acme", "bob"), ("globex", "ada")]:
        await shared_stack.user(name, org=org).ask("hi")
    await shared_stack.sql.execute("UPDATE ledger SET created_at = '2026-03-01 12:00Z', cost = 0.25")


async def groups(user, **params):
    items = (await user.get("/v1/usage", until="2026-03-02", **params))["items"]
    return [(*item["keys"].values(), item["calls"]) for item in items]


async def as_csv(user, path, **params):
    response = await user.request("GET", path, params=params | {"format": "csv"})
    assert response.headers["content-type"] == "text/csv; charset=utf-8", response.text
    assert response.content.startswith(codecs.BOM_UTF8)
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


async def test_usage_is_grouped_by_any_mix_within_the_callers_reach(stack, operator):
    admin, member = stack.user("boss", admin=True, org="acme"), stack.user("ada", org="acme")
    assert await groups(member, group_by="org,user") == [("acme", "ada", 2)]
    assert await groups(admin, all=True, group_by=["user", "day"]) == [
        ("ada", "2026-03-01", 2),
        ("bob", "2026-03-01", 1),
    ]
    assert await groups(operator, org="acme", group_by="model") == [("scripted", 3)]
    assert await groups(operator, all=True, group_by="org") == [("acme", 3), ("globex", 1), (None, 1)]
    by_user = [("ada", "acme", 2), ("ada", "globex", 1), ("ada", None, 1), ("bob", "acme", 1)]
    assert await groups(operator, all=True, group_by="user") == by_user

    assert await member.refusal("GET", "/v1/usage?org=acme") == (403, "admin_only")
    assert await admin.refusal("GET", "/v1/usage?org=globex") == (403, "operator_only")
    for query in ("group_by=day,colour", "group_by=", "org=", "format=xml"):
        assert (await operator.refusal("GET", f"/v1/usage?{query}"))[0] == 422, query


@pytest.mark.parametrize("group_by", ["org,user", "user,org,day", "chat,hour"])
async def test_the_pages_add_up_to_the_report(operator, group_by):
    params, paged = {"all": True, "group_by": group_by}, []
    whole = (await operator.get("/v1/usage", **params))["items"]
    while params.get("cursor", "") is not None:
        page = await operator.get("/v1/usage", limit=1, **params)
        paged += page["items"]
        params["cursor"] = page["next_cursor"]
    assert paged == whole and len(whole) >= 4


async def test_a_csv_file_has_every_row_or_is_refused(operator, monkeypatch):
    params = {"org": "acme", "group_by": "day,user", "limit": 1}
    rows = await as_csv(operator, "/v1/usage", **params)
    assert [[row[name] for name in ("day", "user", "calls", "cost", "estimated")] for row in rows] == [
        ["2026-03-01", "ada", "2", "0.5", "false"],
        ["2026-03-01", "bob", "1", "0.25", "false"],
    ]
    monkeypatch.setattr("gateway.reports.spreadsheets.MAX_ROWS", 1)
    assert await operator.refusal("GET", "/v1/usage", params=params | {"format": "csv"}) == (
        413,
        "report_too_large",
    )


async def test_names_stay_text_in_a_csv_file(stack, operator):
    for name in NAMES:
        await stack.user(name, org="=org").ask("hi")
    rows = await as_csv(operator, "/v1/usage", org="=org", group_by="org,user")
    assert {row["org"] for row in rows} == {"'=org"}
    assert {row["user"] for row in rows} == {f"'{name}" for name in NAMES[:5]} | set(NAMES[5:])


async def test_admins_read_their_organisations_feedback_and_nothing_of_the_chats(stack, operator):
    async def rate(org, rating, comment):
        user = stack.user("ada", org=org)
        turn = await user.ask("private question")
        body = {"rating": rating, "comment": comment}
        await user.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json=body)
        return user, turn

    async def comments(user, **params):
        return [item["comment"] for item in (await user.get("/v1/feedback", **params))["items"]]

    member, first = await rate("acme", "up", "=HYPERLINK(1)")
    _, binned = await rate("acme", "up", "binned")
    await member.delete(f"/v1/chats/{binned.chat_id}")
    await rate("acme", "down", None)
    await rate("globex", "down", "elsewhere")

    admin = stack.user("boss", admin=True, org="acme")
    assert await comments(admin) == await comments(operator, org="acme") == [None, "=HYPERLINK(1)"]
    assert await comments(operator, rating="down") == ["elsewhere", None]
    assert await comments(admin, until="2026-01-01") == await comments(admin, model="other") == []
    assert await comments(admin, agent="other") == []
    page = await admin.get("/v1/feedback", limit=1)
    (item,) = (await admin.get("/v1/feedback", cursor=page["next_cursor"]))["items"]
    expected = {
        "org": "acme",
        "user": "ada",
        "agent": "default",
        "model": "scripted",
        "rating": "up",
        "message_id": first.answer_id,
    }
    assert item.items() >= expected.items() and "private" not in str(item)
    assert [row["comment"] for row in await as_csv(admin, "/v1/feedback")] == ["", "'=HYPERLINK(1)"]
    assert await member.refusal("GET", "/v1/feedback") == (403, "admin_only")


async def test_usage_and_metrics_tell_agents_and_a_bounded_number_of_organisations_apart(
    new_stack, monkeypatch
):
    def counted(label, value):
        return REGISTRY.get_sample_value(f"anabranch_{label}_tokens_total", {label: value}) or 0

    monkeypatch.setattr("shared.metrics.MAX_ORG_LABELS", 1)
    monkeypatch.setattr("shared.metrics._labelled_orgs", set())
    stack = await new_stack(jwt_org_claim="org_id", agents={"tallied": {"prompt": "You count."}})
    others, tokens = counted("org", "(others)"), []
    for org, agent in (("named", "tallied"), ("lumped", "tallied"), ("named", "default")):
        turn = await stack.user("ada", org=org).ask("hi", agent=agent)
        tokens.append(turn.result["usage"]["total_tokens"])

    assert counted("agent", "tallied") == tokens[0] + tokens[1]
    assert (counted("org", "named"), counted("org", "lumped")) == (tokens[0] + tokens[2], 0)
    assert counted("org", "(others)") - others == tokens[1]
    ada = stack.user("ada", org="named")
    items = (await ada.get("/v1/usage", group_by="agent,model"))["items"]
    assert [(item["key"], item["total_tokens"]) for item in items] == [
        ("default", tokens[2]),
        ("tallied", tokens[0]),
    ]
    assert [item["calls"] for item in (await ada.get("/v1/usage", agent="tallied"))["items"]] == [1]
