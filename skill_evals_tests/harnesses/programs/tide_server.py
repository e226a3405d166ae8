"""An MCP server with one tool, which answers with the variable TIDE."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "sea", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "tide", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ.get("TIDE", "")}]},
    }.get(request["method"])
    if "id" in request:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
