"""Asks each of a session's MCP servers for its tools, and shows that as OpenAI's item."""

from collections.abc import Iterable

from antiphon.agents.mcp_servers import McpServer
from antiphon.realtime.commands import ListTools, Outputs, ToolsListed
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.tools.toolset import Listings


class ToolLists:
    def __init__(self, out: Outputs, conversation: ItemHistory) -> None:
        self._out, self._conversation = out, conversation
        self._asked: dict[McpServer, Item] = {}

    def ask(self, setups: Iterable[Setup], listings: Listings) -> None:
        for server in (server for each in setups for server in each.toolset.unlisted):
            if server not in self._asked:
                item = Item(
                    type="mcp_list_tools", details={"server_label": server.label, "tools": []}
                )
                self._asked[server] = item
                listings.servers += [server] * (server not in listings.servers)
                self._conversation.insert(item)
                self._conversation.announce("added", item)
                self._out.emit("mcp_list_tools.in_progress", item_id=item.id)
                self._out.tool_commands.append(ListTools(item.id, server))

    def take(self, listed: ToolsListed, setup: Setup) -> None:
        (server, tools), item = listed, self._asked.pop(listed.server)
        setup.listings.tools[server] = tools
        item.details["tools"] = [tool.listed._asdict() for tool in setup.toolset.tools_of(server)]
        if tools is None:
            item.role = "system"
            item.placeholder = f"The tools of {server.label} cannot be reached, so they do nothing."
        outcome = "failed" if tools is None else "completed"
        self._out.emit(f"mcp_list_tools.{outcome}", item_id=item.id)
        self._conversation.announce("done", item)
