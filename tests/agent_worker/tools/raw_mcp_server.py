"""An MCP server that writes its own bytes, as other SDKs do. Run as a program, it speaks over stdio."""

import json
import sys

CHOICES = {
    "anyOf": [
        {"type": "object", "properties": {"id": {"type": "integer"}, "shop": {}}, "required": ["id", "shop"]},
        {"$ref": "#/$defs/ByMail"},
    ],
    "$defs": {
        "ByMail": {"properties": {"mail": {"type": "string"}, "shop": {}}, "required": ["mail", "shop"]}
    },
}
SCHEMAS = {
    "echo": {"type": "object"},
    "flood": {"type": "object"},
    "any": CHOICES,
    "one": {"type": "object", "oneOf": [{"properties": {"kind": {"const": each}}} for each in "ab"]},
    "all": {
        "allOf": [{"properties": {each: {}}, "required": [each]} for each in "ab"],
        "not": {"required": ["c"]},
    },
}
INSTRUCTIONS = "Look a customer up before you refund."


def reply_to(request, extra_tools=0):
    """The pieces of the reply. Its id comes last, as from the TypeScript SDK."""
    params = request.get("params", {})
    match request["method"], params.get("name"):
        case "initialize", _:
            about = {"serverInfo": {"name": "raw", "version": "1"}, "instructions": INSTRUCTIONS}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}
        case "tools/list", _:
            schemas = SCHEMAS | {f"extra{number}": {"type": "object"} for number in range(extra_tools)}
            result = {"tools": [{"name": name, "inputSchema": each} for name, each in schemas.items()]}
        case "tools/call", "flood":
            yield from flood(**params["arguments"])
            yield b',"jsonrpc":"2.0","id":%b}' % json.dumps(request["id"]).encode()
            return
        case "tools/call", _:
            result = params["arguments"]
        case _:
            error = {"code": -32601, "message": "Method not found"}
            yield json.dumps({"error": error, "jsonrpc": "2.0", "id": request["id"]}).encode()
            return
    yield json.dumps({"result": result, "jsonrpc": "2.0", "id": request["id"]}).encode()


def flood(kilobytes, rows=False):
    opening, piece, closing = (
        (b'{"content":[],"structuredContent":{"rows":[', b'{"id":1},' * 114, b"{}]}}")
        if rows
        else (b'{"content":[{"type":"text","text":"', "雪\\n".encode() * 205, b'"}]}')
    )
    yield b'{"result":' + opening
    yield from [piece * 50] * (kilobytes // 50)
    yield closing


if __name__ == "__main__":
    for number, line in enumerate(sys.stdin):
        request = json.loads(line)
        if "--initialize-first" in sys.argv and number == 0 and request["method"] != "initialize":
            sys.exit(1)
        if "id" in request:
            sys.stdout.buffer.writelines([*reply_to(request), b"\n"])
            sys.stdout.buffer.flush()
