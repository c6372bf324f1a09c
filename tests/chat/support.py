"""What the tests of chat share."""

# Writes tools and calls as Qwen's templates do, and can open a reply with its reasoning.
TAGGED_TEMPLATE = """\
{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content.split('</think>')[-1] }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if thinking %}<think>
{% endif %}{% endif %}"""


def tool(name, description="", **types):
    """A function whose arguments are all required. A type is a name or a whole schema."""
    properties = {key: {"type": t} if isinstance(t, str) else t for key, t in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def user(content):
    return {"role": "user", "content": content}


def assistant(content=None, **calls):
    """A reply, with a call of each function named. The call's id is the function's name."""
    made = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in calls.items()
    ]
    return {"role": "assistant", "content": content} | ({"tool_calls": made} if made else {})


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


WEATHER = tool("get_weather", "Get the current weather in a city.", city="string")
