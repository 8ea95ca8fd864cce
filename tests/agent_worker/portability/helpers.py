"""Files in the shapes of the vendors' exports, and jobs followed to their end."""

import asyncio
import io
import json
from zipfile import ZIP_DEFLATED, ZipFile

from tests.support.waiting import eventually

CLAUDE_ROOT = "00000000-0000-4000-8000-000000000000"


def zipped(files, compression=ZIP_DEFLATED):
    with ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str | bytes) else json.dumps(content))
    return file.getvalue()


def gpt_node(parent, role, text="", time=None, **fields):
    message = {"author": {"role": role}, "create_time": time, "recipient": "all"}
    return {
        "parent": parent,
        "message": message | {"content": {"content_type": "text", "parts": [text]}} | fields,
    }


def gpt_chat(name, mapping=None, **fields):
    mapping = mapping or {"q": gpt_node(None, "user", name), "a": gpt_node("q", "assistant", f"On {name}.")}
    return {
        "id": name,
        "title": name,
        "create_time": 1.7e9,
        "update_time": 1.7e9,
        "mapping": mapping,
    } | fields


def claude_message(name, sender, text, minute=0, **fields):
    content, time = [{"type": "text", "text": text}], f"2025-03-01T10:{minute:02}:00Z"
    return {"uuid": name, "sender": sender, "text": text, "content": content, "created_at": time} | fields


async def ended(user, job, seconds=90):
    async def job_if_ended():
        now = await user.get(f"/v1/jobs/{job['id']}")
        return now if now["status"] in ("done", "failed") else await asyncio.sleep(0.05)

    return await eventually(job_if_ended, seconds)


async def start_import(user, file):
    return await user.call(
        "POST", "/v1/imports", content=file if isinstance(file, bytes) else json.dumps(file)
    )


async def imported(user, file):
    return await ended(user, await start_import(user, file))


async def exported(user):
    job = await ended(user, await user.call("POST", "/v1/exports"))
    assert (job["status"], job["done"]) == ("done", job["total"]), job
    return (await user.request("GET", f"/v1/jobs/{job['id']}/file")).content


async def chats_by_title(user):
    return {chat["title"]: chat for chat in (await user.get("/v1/chats", limit=1000))["items"]}


def reasons(job):
    found = {}
    for each in job["skipped"]:
        found[each["name"]] = f"{found.get(each['name'], '')} {each['why']}".strip()
    return found
