"""Agno's AgentOS with one agent, which keeps its sessions in Postgres and asks the rig's model."""

import os
from datetime import UTC, datetime

from agno.agent import Agent
from agno.db.postgres import AsyncPostgresDb
from agno.models.openai.like import OpenAILike
from agno.os import AgentOS
from sqlalchemy import make_url


async def current_time() -> str:
    """Gives the current date and time."""
    return datetime.now(UTC).isoformat()


database = make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg_async")
assistant = Agent(
    id="agent",
    model=OpenAILike(id="paced", base_url=os.environ["RIG_URL"], api_key="none"),
    db=AsyncPostgresDb(db_url=database.render_as_string(hide_password=False)),
    tools=[current_time],
    add_history_to_context=True,
    # By default the model would see only the last three exchanges.
    num_history_runs=20,
    telemetry=False,
)
app = AgentOS(agents=[assistant], telemetry=False).get_app()
