import { joinSession } from "@github/copilot-sdk/extension";

const session = await joinSession({});
const inbox = openInbox("copilot", process.ppid, async (notice) => {
  if (notice.session !== session.sessionId) throw new Error("that session has ended");
  await session.send({ prompt: notice.text });
});
const note = (status) => inbox.record(session.sessionId, process.cwd(), status);

note("idle");
session.on((event) => {
  if (event.agentId) return;
  if (event.type === "assistant.turn_start") note("busy");
  // `session.idle` also waits for commands that run in the background, such as a server.
  if (event.type === "assistant.idle" || event.type === "session.idle") note("idle");
});
// This is how Copilot ends an extension, and by default it would skip the tidying up.
process.once("SIGTERM", () => process.exit());
