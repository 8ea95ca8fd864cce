from shared.settings.named_agents import NamedAgentSettings

AGENTS = {
    "support": {
        "prompt": "[support]",
        "models": ["mini", "large"],
        "tools": ["*_note", "current_time"],
        "notes": ["help"],
        "ask_before": ["delete_note", "transfer_to_billing"],
        "run_unasked": ["write_note"],
        "handoffs": ["billing"],
    },
    "billing": {"prompt": "[billing]", "tools": ["current_time"]},
    "secret": {"orgs": ["elsewhere"]},
}
SETTINGS = {"agents": AGENTS, "models": {"mini": {}, "large": {}}, "jwt_org_claim": "org_id"}


def with_support(**changes):
    """Gives the `agents` setting after the operator has changed `support`."""
    agents = AGENTS | {"support": AGENTS["support"] | changes}
    return {name: NamedAgentSettings(**agent) for name, agent in agents.items()}


async def put_agent(admin, name, /, *, draft=False, **definition):
    reply = await admin.call("PUT", f"/v1/agents/{name}", params={"draft": draft}, json=definition)
    return reply["version"]


def prompts(request):
    """Gives the prompts in a request's system message. The tests write each in brackets."""
    paragraphs = request.body["messages"][0]["content"].split("\n\n")
    return [each[1:-1] for each in paragraphs if each.startswith("[")]
