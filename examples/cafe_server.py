"""An MCP server that takes coffee orders, for the agent in cafe.yaml. Antiphon starts it."""

import itertools
import sys
from typing import Literal

from mcp.server import MCPServer

server = MCPServer("cafe")
numbers = itertools.count(1)


@server.tool()
def place_order(
    drink: Literal["latte", "cappuccino", "flat white", "mocha", "cortado", "hot chocolate"],
    size: Literal["small", "medium", "large"],
    milk: Literal["whole", "skimmed", "oat", "soy"] = "whole",
) -> str:
    """Order one drink."""
    number = next(numbers)
    # Antiphon logs the standard error. The standard output carries the protocol.
    print(f"Order {number}: {size} {drink}, {milk} milk", file=sys.stderr)
    return f"The order is placed. Its number is {number}, and it will be ready in five minutes."


if __name__ == "__main__":
    server.run()
