"""Finds the files that a tool call has edited, in the input of the hook that runs after it.

Only a harness's own editing tools are seen. What a shell command writes cannot be told from its text.
"""

import os
import re

import msgspec

_NAMING_A_FILE = {
    *("Edit", "MultiEdit", "NotebookEdit", "Write"),  # Claude Code and Copilot CLI have these.
    *("edit", "replace", "write_file"),  # Gemini CLI and Qwen Code have these.
}
_PATCHING = "apply_patch"  # Codex reports this even if the model ran it as a shell command.
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_FILES_IN_A_CALL = 200


class _Call(msgspec.Struct):
    tool_name: str
    tool_input: msgspec.Raw
    cwd: str = ""


class _Arguments(msgspec.Struct):
    file_path: str = ""
    notebook_path: str = ""
    path: str = ""
    command: str = ""


def edited(data: bytes) -> list[str]:
    """Return no path for any other tool, or for an unknown shape. A relative path is in the workspace."""
    try:
        call = msgspec.json.decode(data, type=_Call)
        if call.tool_name != _PATCHING and call.tool_name not in _NAMING_A_FILE:
            return []
        given = msgspec.json.decode(call.tool_input, type=_Arguments)
    except (ValueError, RecursionError):
        return []
    if call.tool_name == _PATCHING:
        names = [name.strip() for name in _PATCHED.findall(given.command)]
    else:
        names = [given.file_path or given.notebook_path or given.path]
    return [os.path.join(call.cwd, name) for name in names[:_FILES_IN_A_CALL] if name]
