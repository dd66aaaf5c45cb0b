"""The harnesses as a client knows them. `ax-hook` loads this, so it imports nothing."""

# For each: the variables that choose its config folder, and those that tell which session is calling.
# Never a token. Its installer is the module of the same name in `ax.install`.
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
    """`Claude-Code` is `claude`, and `gemini-cli` is `gemini`."""
    return spelling.lower().removesuffix("-code").removesuffix("-cli")
