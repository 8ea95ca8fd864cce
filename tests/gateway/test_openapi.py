import asyncio
import sys


async def test_schemathesis_finds_no_server_error(new_stack, model, tmp_path):
    stack = await new_stack(user_turns_per_minute=10_000)
    model.respond = lambda body: "ok"
    user = stack.user(admin=True)
    await user.ask("something to find")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{user.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {user.token}"),
        *("--checks", "not_a_server_error,response_schema_conformance"),
        *("--phases", "fuzzing", "--max-examples", "15", "--seed", "1", "--no-shrink"),
        # Without an indexer its right answer is 503.
        *("--exclude-path", "/v1/search", "--suppress-health-check", "all"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    assert await stack.sql.fetchval("SELECT count(*) FROM chats") > 1
