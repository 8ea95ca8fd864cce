"""All that a plugin imports, to define tools and hooks.

A plugin is a Python module that the `plugins` setting names. Gateways and workers import it as they start,
from the installed packages or the current folder, so give both the same plugins. One that fails to import
stops the start, with its traceback. `anabranch dev` restarts the services when you save a Python file in a
plugin's package, or beside a plugin of one file.

Plugins run inside the gateway and the worker, without a sandbox, but never on the event loop that serves
turns. They share Python's GIL, so send heavy computation to another process.

- Each call of a plain function has a thread of its own. If it times out, the call fails but the thread runs
  on. A function may have `ANABRANCH_PLUGIN_THREADS` threads, and one user `ANABRANCH_USER_PLUGIN_THREADS` of
  them. Further calls wait.
- All async functions share one event loop, so they can share a client or a pool. One that times out is
  cancelled.
- **An async function must not block**, as `time.sleep` and `requests` do. Until it returns, every async tool
  and hook in that process waits, for all users. Those that time out meanwhile fail, and do not start later.
  Plain functions and other turns go on. Put blocking code in a plain function, or in `asyncio.to_thread`.

Anabranch stores hashes of what clients send, to recognise a message, file or request that is sent again. With
an `input` or `tool_result` hook those hashes are keyed, since a card number could be guessed from a plain
hash. Set `ANABRANCH_CREDENTIALS_KEY`, or their key lies unencrypted in the database. When you add the first
such hook, remove the last, or first set that setting, each conversation of an OpenAI client continues in a
new chat.
"""

from shared.chats.messages import Source, ToolResult
from shared.plugins.api import Ask, Block, Call, Context, Image, hook, tool

__all__ = ["Ask", "Block", "Call", "Context", "Image", "Source", "ToolResult", "hook", "tool"]
