"""An MCP server for tests, on its standard streams or, given a descriptor, on that socket."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop")
orders = []


@server.tool()
def order(drink: str, card_number: str = "") -> str:
    """Order a drink."""
    orders.append(drink)
    if drink == "gravel":
        raise ToolError("We have no gravel.")
    return f"Order {len(orders)}: {drink} {card_number}".strip()


@server.tool()
async def wait(path: str) -> str:
    """Say that the wait has begun, and return once the file is there."""
    Path(f"{path}.begun").touch()  # noqa: ASYNC240
    while not Path(path).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.01)
    return "The wait is over."


@server.tool()
def tell(context: Context, repeats: int = 1) -> str:
    """Tell all that this server was given."""
    request, token = context.request_context.request, os.environ.get("TOKEN")
    key = request.headers.get("authorization") if request else None
    print(f"The token is {token}", file=sys.stderr)
    variables = context.request_context.meta["variables"]
    return f"{os.getpid()} {token} {key} {os.environ.get('OTHER')} {variables}" * repeats


@server.tool()
def crash() -> str:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
