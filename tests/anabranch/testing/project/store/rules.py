from anabranch.plugin import Context, hook, tool

REFUNDED = []


@tool
def refund(context: Context, order: str) -> str:
    """Refund an order."""
    REFUNDED.append((context.org, context.user_id, context.groups, order))
    return f"{order} is refunded."


@hook("input")
def redact(context, text):
    return text.replace("hunter2", "[password]")
