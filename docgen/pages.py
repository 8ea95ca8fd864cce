"""Lists the pages of the reference."""

from docgen import api, commands, errors, formats, metrics, python_api, settings, tools
from docgen.markdown import Blocks, section
from docgen.source import details, doc

_NOTICE = "<!-- Generated from the code by `make reference`. Do not edit. -->"


def render_pages() -> dict[str, str]:
    """Returns the text of each page, by its file name."""
    pages = {
        "settings": settings.page(),
        "commands": commands.page(),
        "api": api.api_page(),
        "events": api.events_page(),
        "errors": errors.page(),
        "protocols": _protocols_page(),
        "providers": _providers_page(),
        "tools": tools.page(),
        "plugin": python_api.page("Plugins: `anabranch.plugin`", "anabranch.plugin"),
        "python-client": python_api.page("The Python client: `anabranch_client`", "anabranch_client"),
        "testing": python_api.page("The test kit: `anabranch.testing`", "anabranch.testing"),
        "file-types": formats.file_types_page(),
        "export-format": formats.export_format_page(),
        "metrics": metrics.page(),
    }
    return {f"{name}.md": "\n\n".join(filter(None, [_NOTICE, *page])) + "\n" for name, page in pages.items()}


def _protocols_page() -> Blocks:
    yield from section(1, "Protocols", details("gateway.protocols"))
    for level, title, module in [
        (2, "Native", "native"),
        (2, "OpenAI", "openai"),
        (3, "Chat Completions", "openai.chat_completions"),
        (3, "Responses", "openai.responses"),
        (3, "Responses over WebSocket", "openai.responses.socket"),
        (2, "AG-UI", "ag_ui"),
        (2, "AI SDK", "ai_sdk"),
        (2, "Plain hooks", "hook"),
    ]:
        yield from section(level, title, doc(f"gateway.protocols.{module}"))


def _providers_page() -> Blocks:
    yield from section(1, "Model providers", details("agent_worker.providers"))
    for title, module in [
        ("Chat Completions", "agent_worker.providers.chat"),
        ("Differences between providers", "shared.model_requests.chat_rules"),
        ("Responses", "agent_worker.providers.responses"),
        ("Anthropic", "agent_worker.providers.anthropic"),
        ("The offline model", "agent_worker.providers.offline"),
    ]:
        yield from section(2, title, doc(module))
    for title, module in [
        ("Refused parameters", "agent_worker.providers.adapting"),
        ("Errors", "agent_worker.providers.failures"),
        ("Fallbacks", "agent_worker.agent.fallbacks"),
        ("The context window", "agent_worker.agent.context_window"),
    ]:
        yield from section(2, title, details(module))
