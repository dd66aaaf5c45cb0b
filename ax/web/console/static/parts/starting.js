// Asks for what it takes to start an agent, or to reopen one's last session.

import { order } from "../api.js";
import { h } from "../dom.js";
import { command, dialog, field, toast } from "./controls.js";
import { agentLink } from "./text.js";

const HARNESSES = ["claude", "codex", "copilot", "gemini", "opencode", "qwen"];
const LITERAL = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

const select = (name, values) =>
  h(
    "select",
    { name },
    values.map((value) => h("option", value)),
  );
const firstRequest = () => field("What it should do, if anything", h("textarea", { name: "text", rows: 3 }));

export function offerNewAgent(hosts) {
  dialog({
    title: "Start an agent",
    body: [
      h("div.pair", field("Host", select("address", hosts)), field("Harness", select("harness", HARNESSES))),
      field(
        "Folder",
        h("input", { name: "workspace", required: true, placeholder: "~/work/api", ...LITERAL }),
      ),
      field("Name, if not the folder's", h("input", { name: "name", ...LITERAL })),
      firstRequest(),
    ],
    action: "Start",
    async work({ text, name, ...agent }) {
      location.hash = agentLink(await start({ ...agent, name: name || null }, text));
    },
  });
}

export function offerReopening(address) {
  dialog({
    title: `Reopen the last session of ${address}`,
    body: firstRequest(),
    action: "Start",
    work: ({ text }) => start({ address }, text),
  });
}

async function start(agent, text) {
  const { address, was_running, session, attach, warnings } = await order("Start", {
    agent,
    text: text || null,
  });
  const isAtDialog = attach && !session;
  toast(
    [
      h("p", was_running ? `${address} was running already, so nothing was started.` : `Started ${address}.`),
      isAtDialog && [
        h("p", "It has shown no session yet, and may be at a trust or login dialog:"),
        command(attach),
      ],
      warnings.map((warning) => h("p", warning)),
    ],
    isAtDialog || warnings.length ? "warn" : "good",
  );
  return address;
}
