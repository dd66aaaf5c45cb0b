"""Adapts the hook to Copilot CLI, which wants flat output and has no allow rules that ax can use."""

import json
import re

# A plain word has no operator, redirect, expansion or comment outside quotes, and no expansion inside them.
_WORD = r"""(?:[\w@%+=:,./-]|'[^']*'|"[^"$`\\]*")++"""
_OUR_TOOL = r"ax/[a-z]+"


def flat(output: str) -> str:
    answer = json.loads(output)
    return json.dumps(answer.get("hookSpecificOutput", answer))


def permits(given: bytes) -> bool:
    """Say whether the input asks permission for one plain agent command, or for a tool of ax's MCP server."""
    match json.loads(given):
        case {"hookName": "permissionRequest", "toolName": "bash", "toolInput": {"command": str(command)}}:
            return command.startswith("ax ") and _is_agent_command(command)
        case {"hookName": "permissionRequest", "toolName": str(tool)}:
            return bool(re.fullmatch(_OUR_TOOL, tool))
    return False


def _is_agent_command(command: str) -> bool:
    from ax.install.needs import AGENT_COMMANDS

    return bool(re.fullmatch(rf"ax (?:{'|'.join(AGENT_COMMANDS)})(?: +{_WORD})*+ *", command))
