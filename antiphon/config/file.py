"""`--config FILE`: flags in a YAML mapping, as vLLM has them."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from antiphon.config.flags import truth
from antiphon.errors import StartupError


def with_file(args: argparse.Namespace, parser: argparse.ArgumentParser) -> argparse.Namespace:
    """What the command line has not set is taken from the file."""
    try:
        filed = vars(parser.parse_args(list(_flags(args.config, parser))))
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise StartupError(f"--config {args.config}: {' '.join(str(error).split())}") from None
    if args.main_model:
        filed["flagged_model"] = None
    given = {name: v for name, v in vars(args).items() if v is not parser.get_default(name)}
    return argparse.Namespace(**filed | given)


def _flags(path: Path, parser: argparse.ArgumentParser) -> Iterator[str]:
    # Values stay text for the flags to read: YAML makes false of the language `no`, and 8 of 010.
    loader, seen = yaml.SafeLoader(path.read_bytes()), {"--config"}
    root = loader.get_single_node()
    if root and not isinstance(root, yaml.MappingNode):
        raise ValueError("it must hold lines such as `port: 8000`")
    for key, node in root.value if root else ():
        flag = f"--{key.value}".replace("_", "-")
        if not (action := parser._option_string_actions.get(flag)) or flag in seen:
            raise ValueError(f"{key.value} is {'repeated' if action else 'no flag'}")
        seen.add(flag)
        if node.tag.endswith(":null") or node.value == []:
            raise ValueError(f"{key.value} has no value")
        if isinstance(node, yaml.MappingNode):
            yield f"{flag}={json.dumps(loader.construct_document(node))}"
        elif isinstance(node, yaml.SequenceNode):
            if action.nargs != "+" or any(item.id != "scalar" for item in node.value):
                raise ValueError(f"{key.value} cannot be that list")
            yield from (f"{flag}={item.value}" for item in node.value)
        elif action.nargs == 0:
            yield flag if truth(node.value) else f"--no-{flag[2:]}"
        else:
            yield f"{flag}={node.value}"
