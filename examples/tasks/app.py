"""A task tracker that serves many companies. Only `signed_in` knows that it has an assistant."""

import os
from collections import defaultdict
from datetime import date
from itertools import count
from typing import Annotated

import jwt
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

ISSUER = "http://127.0.0.1:9100"
ISSUER_KEYS = jwt.PyJWKClient(f"{ISSUER}/jwks")
ASSISTANT_SECRET = os.environ["TASKS_SECRET"]

# An operation's id names its tool, so it is kept as short as its function's name.
app = FastAPI(title="Tasks", generate_unique_id_function=lambda route: route.name)


class User(BaseModel):
    id: str = Field(alias="sub")
    org: str


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    """Takes the user's own token, or one that Anabranch has signed for them."""
    token = bearer.credentials
    try:
        if jwt.get_unverified_header(token).get("alg") == "HS256":
            claims = jwt.decode(token, ASSISTANT_SECRET, ["HS256"], issuer="anabranch", audience="tasks")
        else:
            key = ISSUER_KEYS.get_signing_key_from_jwt(token)
            claims = jwt.decode(token, key, ["RS256"], issuer=ISSUER, audience="https://tasks.example")
        return User.model_validate(claims)
    except (jwt.PyJWTError, ValueError):
        raise HTTPException(401, "Sign in as a member of a company.") from None


SignedIn = Annotated[User, Depends(signed_in)]


class NewTask(BaseModel):
    title: str = Field(min_length=1, max_length=200)
    due: date | None = None


class Task(NewTask):
    id: int
    author: str
    done: bool = False


# By company, then by id. A real application has a database here.
tasks: defaultdict[str, dict[int, Task]] = defaultdict(dict)
ids = count(1)


@app.get("/tasks")
async def list_tasks(user: SignedIn, done: bool = False) -> list[Task]:
    """List the company's open tasks, or with `done` its finished ones."""
    return [task for task in tasks[user.org].values() if task.done == done]


@app.post("/tasks", status_code=201)
async def create_task(user: SignedIn, new: NewTask) -> Task:
    """Add a task."""
    task = Task(id=next(ids), author=user.id, **new.model_dump())
    tasks[user.org][task.id] = task
    return task


@app.post("/tasks/{task_id}/finish")
async def finish_task(user: SignedIn, task_id: int) -> Task:
    """Mark a task as done."""
    if (task := tasks[user.org].get(task_id)) is None:
        raise HTTPException(404, f"There is no task {task_id}.")
    task.done = True
    return task
