"""What a case does before or after its timed call, so that the call can be repeated."""

from benchmarks.account_size.account import Account, Step
from benchmarks.search.rig import wait_for_index


def request(method: str, path: str, body: object = None, **keep: str) -> Step:
    """Makes a request as ada. Each keyword names an id, and the response's field that holds it."""

    async def step(account: Account) -> None:
        response = await account.ada.call(method, account.fill(path), json=account.fill(body))
        account.ids |= {name: response[field] for name, field in keep.items()}

    return step


async def ended_turn(account: Account) -> None:
    """Adds a turn to the long chat."""
    turn = await account.ada.ask("Go on.", chat_id=account.ids["chat_id"])
    account.ids["turn_id"] = turn.turn_id
    account.ids |= {"question_id": turn.question_id, "answer_id": turn.answer_id}


async def live_turn(account: Account) -> None:
    async with account.ada.start(account.rig.order(1, hold=True).message) as turn:
        await turn.until("answer_delta")
    account.ids["turn_id"] = turn.turn_id


async def waiting_turn(account: Account) -> None:
    message = account.rig.order(1, tool_calls=1).message
    async with account.ada.start(message, agent="careful") as turn:
        waiting = await turn.until("turn_waiting")
    account.ids |= {"turn_id": turn.turn_id, "call_id": waiting["calls"][0]["id"]}


async def live_response(account: Account) -> None:
    message = account.rig.order(1, hold=True).message
    account.ids["response_id"] = (await account.ada.post("/v1/responses", input=message, background=True))[
        "id"
    ]


async def no_new_shares(account: Account) -> None:
    """Revokes the long chat's shares, as the large account is near the limit."""
    for share in (await account.ada.get("/v1/shares", chat_id=account.ids["chat_id"]))["items"]:
        await account.ada.delete(f"/v1/shares/{share['id']}")


async def finished_replay(account: Account) -> None:
    await ended_turn(account)
    job = await account.ada.post("/v1/replays", agent="default", turns=[account.ids["turn_id"]])
    await account.finish_job(account.ada, job["id"])
    account.ids["job_id"] = job["id"]


async def saved_export(account: Account) -> None:
    """Saves ada's export as export.zip, and keeps its job. It makes one only if she has none."""
    done = [job for job in (await account.ada.get("/v1/jobs"))["items"] if job["kind"] == "export"]
    account.ids["job_id"] = job_id = (done[0] if done else await account.ada.post("/v1/exports"))["id"]
    await account.finish_job(account.ada, job_id)
    response = await account.ada.request("GET", f"/v1/jobs/{job_id}/file")
    (account.folder / "export.zip").write_bytes(response.raise_for_status().content)


async def new_note(account: Account) -> None:
    await account.ada.call("PUT", "/v1/notes/draft.md", content=account.fill("{new}"))


async def indexed_chats(account: Account) -> None:
    """A user's chats are indexed from their first search on."""
    await account.ada.get("/v1/search", q="river", **{"in": "chats"})
    await wait_for_index(account.ada)


async def local_files(account: Account) -> None:
    (account.folder / "agents.toml").write_text(account.fill('[agents.support]\nprompt = "{new}"'))
    (account.folder / "inbox").mkdir(exist_ok=True)
    (account.folder / "inbox" / "today.md").write_text(account.fill("{new}"))


OWN_MODEL = {"base_url": "{model_url}", "api_key": "a-providers-key"}
SCHEDULE = {"message": "Any floods?", "cron": "0 9 1 1 *", "timezone": "UTC"}

new_model = request("PUT", "/v1/models/own", OWN_MODEL)
new_key = request("POST", "/v1/keys", {"user": "member1"}, key_id="id")
new_share = request("POST", "/v1/chats/{chat_id}/shares", {}, share_id="id", token="token")
new_schedule = request("POST", "/v1/schedules", SCHEDULE, new_schedule_id="id")
new_agent_version = request("PUT", "/v1/agents/support", {"prompt": "{new}"})
stored_response = request("POST", "/v1/responses", {"input": "{new}"}, response_id="id")
