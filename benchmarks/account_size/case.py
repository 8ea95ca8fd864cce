"""The two kinds of case: a request to a route, and a run of a command."""

import shlex
from dataclasses import KW_ONLY, dataclass
from typing import Any

from benchmarks.account_size.account import Account, Step


@dataclass
class Case:
    # A name in braces stands for that entry of `Account.ids`.
    text: str
    _: KW_ONLY
    caller: str = "ada"
    before: Step | None = None
    after: Step | None = None
    # Timed once and with no warm-up, as it takes long or cannot be repeated.
    once: bool = False
    # The work that it cannot do without, if that grows with the account.
    must: str = ""
    # How many times as much of that work a limit leaves the large account, if it is less than its size.
    at_most: int | None = None

    async def call(self, account: Account) -> None:
        """Makes the timed call, and raises unless it succeeds."""
        raise NotImplementedError


@dataclass
class Route(Case):
    """`text` is the method, the path as /openapi.json has it, and any query."""

    body: Any = None
    _: KW_ONLY
    # The values of the path's parameters, where they are not the ids of the same names.
    at: dict[str, str] | None = None
    # The body, as a text or as the name of a file in the account's folder.
    content: str | None = None
    file: str | None = None
    # What the response must hold, since a stream has the status 200 even if its turn fails.
    expect: str = ""
    # The time runs until the job that it starts is done.
    is_job: bool = False
    # The time runs until the response's headers, as its body never ends.
    is_endless: bool = False

    @property
    def route(self) -> str:
        return self.text.partition("?")[0]

    async def call(self, account: Account) -> None:
        method, path = self.text.split(" ")
        for name, value in (self.at or {}).items():
            path = path.replace(f"{{{name}}}", value)
        caller = account.caller(self.caller)
        content = (account.folder / self.file).read_bytes() if self.file else account.fill(self.content)
        async with caller.http.stream(
            method,
            caller.url + account.fill(path),
            headers={"Authorization": f"Bearer {caller.token}"},
            json=account.fill(self.body),
            content=content,
        ) as response:
            body = b"" if self.is_endless else await response.aread()
        if not response.is_success or self.expect.encode() not in body:
            raise RuntimeError(f"{self.text} answered {response.status_code}: {body[-500:]!r}")
        if self.is_job:
            await account.finish_job(caller, response.json()["id"])


@dataclass
class Command(Case):
    """`text` is the command line after `anabranch`. The time includes the start of Python."""

    _: KW_ONLY
    once: bool = True

    async def call(self, account: Account) -> None:
        await account.run_command(account.caller(self.caller), account.fill(shlex.split(self.text)))
