"""`--config FILE`: flags in a YAML mapping, as vLLM has them."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from antiphon.config.flags import BOOLEANS
from antiphon.errors import StartupError


def with_file(args: argparse.Namespace, parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Returns the arguments, with the file's values for what the command line has not set."""
    parser.exit_on_error = False
    try:
        from_file = vars(parser.parse_args(list(_flags(args.config, parser))))
    except (OSError, ValueError, TypeError, yaml.YAMLError, argparse.ArgumentError) as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise StartupError(f"--config {args.config}: {cause}") from None
    explicit = {name: v for name, v in vars(args).items() if v is not parser.get_default(name)}
    if explicit.keys() & {"disable_log_requests", "enable_log_requests"}:  # one setting, two names
        from_file |= {"disable_log_requests": True, "enable_log_requests": False}
    model = from_file.pop("flagged_model")  # it yields to any flag that names a model of its kind
    unset = {"flagged_model": None, "config_model": model, "explicit": set(explicit)}
    return argparse.Namespace(**from_file | unset | explicit)


def _flags(path: Path, parser: argparse.ArgumentParser) -> Iterator[str]:
    # Values stay text for the flags to read: YAML makes false of the language `no`, and 8 of 010.
    loader, seen = yaml.SafeLoader(path.read_bytes()), set()
    root = loader.get_single_node()
    if root and not isinstance(root, yaml.MappingNode):
        raise ValueError("it must hold lines such as `port: 8000`")
    for key, node in root.value if root else ():
        flag = f"--{key.value}".replace("_", "-")
        action = parser._option_string_actions.get(flag)
        if not action or flag in seen or flag in ("--config", "--help") or flag[:5] == "--no-":
            raise ValueError(f"{key.value} is {'repeated' if flag in seen else 'no setting'}")
        seen.add(flag)
        if isinstance(node, yaml.MappingNode):
            yield f"{flag}={json.dumps(loader.construct_document(node))}"
            continue
        items = node.value if node.id == "sequence" and action.nargs == "+" else [node]
        for item in items or [node]:
            if item.id != "scalar" or item.tag.endswith(":null"):
                raise ValueError(f"{key.value} needs a value, or for some flags a list of values")
            if "${" in item.value:  # it would be a key that anyone can guess
                raise ValueError(f"{key.value} names a variable, but none is expanded in this file")
            if action.nargs != 0:
                yield f"{flag}={item.value}"
            elif (on := BOOLEANS.get(item.value.lower())) is None:
                raise ValueError(f"{key.value} must be true or false")
            else:
                yield flag if on else f"--no-{flag[2:]}"
