import json

from tests.agent_worker.portability.helpers import ended


async def share(user, turn, share=True):
    await user.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": "down", "share": share})


async def inspected(admin, *turns):
    return [
        call for turn in turns for call in (await admin.get(f"/v1/turns/{turn.turn_id}/requests"))["items"]
    ]


async def start_replay(admin, turns, agent="default", **body):
    return await admin.post("/v1/replays", agent=agent, turns=[turn.turn_id for turn in turns], **body)


async def lines_of(admin, job):
    job = await ended(admin, job)
    assert (job["status"], job["done"]) == ("done", job["total"]), job
    response = await admin.request("GET", f"/v1/jobs/{job['id']}/file")
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.content.splitlines()]


async def replayed(admin, turns, **body):
    return await lines_of(admin, await start_replay(admin, turns, **body))
