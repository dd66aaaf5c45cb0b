"""Lists the harnesses and their variables. `ax-hook` loads this, so it imports nothing."""

# Each harness has variables that choose its config folder, and others that tell which session is calling.
# None may hold a token. Its installer is the module of the same name in `ax.install.harnesses`.
VARIABLES = {
    "claude": (("CLAUDE_CONFIG_DIR",), ("CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CLAUDE_PID")),
    "codex": (("CODEX_HOME",), ("CODEX_SESSION_ID", "CODEX_THREAD_ID")),
    "copilot": (("COPILOT_HOME",), ("COPILOT_AGENT_SESSION_ID", "COPILOT_CLI", "COPILOT_LOADER_PID")),
    "gemini": (("GEMINI_CLI_HOME",), ("GEMINI_CLI", "GEMINI_SESSION_ID")),
    "opencode": (("XDG_CONFIG_HOME",), ("OPENCODE_AX_SESSION", "OPENCODE_PID")),
    "qwen": (("QWEN_HOME",), ("QWEN_CODE_SESSION_ID",)),
}

CONFIG_VARIABLES = tuple(name for config, _ in VARIABLES.values() for name in config)
SESSION_VARIABLES = tuple(name for _, session in VARIABLES.values() for name in session)


def canonical(spelling: str) -> str:
    """Return the name that ax uses, such as `claude` for `Claude-Code` and `gemini` for `gemini-cli`."""
    return spelling.lower().removesuffix("-code").removesuffix("-cli")
