import asyncio
import sys
from pathlib import Path

TASKS = Path(__file__).parents[2] / "web" / "tasks.py"


async def web_task(*arguments):
    """Run `web/tasks.py`, and give what it printed."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, TASKS, *arguments, stdout=asyncio.subprocess.PIPE
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    return output
