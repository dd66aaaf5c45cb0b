// Says how an agent stands, in the words of `ax top`.

// This is long enough for an agent to end an ordinary turn and come to its mail.
const OLD_MAIL_MS = 300_000;

/** Return the words and their tone. The worst reason for a stall comes first. */
export function stateOf(agent, { waiting }) {
  const has = (cause) => waiting.some((item) => item.address === agent.address && item.cause === cause);
  if (agent.status === "waiting") return ["at a prompt", "warn"];
  if (agent.paused) return ["paused", "warn"];
  if (agent.due_since && !agent.reachable) return ["cannot be woken", "bad"];
  if (has("held")) return ["notice held", "warn"];
  if (has("braked")) return ["braked", "warn"];
  if (agent.due_since && Date.now() - Date.parse(agent.due_since) >= OLD_MAIL_MS)
    return ["not fetching", "warn"];
  if (agent.awaits) return [`waits for ${agent.awaits}`, "accent"];
  if (agent.status === "busy") return ["busy", "good"];
  return [agent.status ?? (agent.route ? `woken by ${agent.route}` : "no session"), "quiet"];
}
