// Lists the agents of each host.

import { h, redraw } from "../dom.js";
import { stateOf } from "../parts/agent-state.js";
import { badge, button, command, empty, heading, unanswered } from "../parts/controls.js";
import { row, rows, section } from "../parts/lists.js";
import { offerNewAgent } from "../parts/starting.js";
import { agentLink, facts, plural, visible } from "../parts/text.js";

export function open() {
  const body = h("div.stack");
  let hosts = ["localhost"];

  function take(news) {
    hosts = news.hosts;
    redraw(
      body,
      unanswered(news),
      hosts.map((host) => hostSection(host, news)),
      !news.agents.length && !news.awaited.length && nothing(),
    );
  }

  return {
    title: "Agents",
    view: [
      heading(
        "Agents",
        button("Start an agent", () => offerNewAgent(hosts)),
      ),
      body,
    ],
    query: () => ({ parts: ["agents"] }),
    take,
  };
}

function hostSection(host, news) {
  const agents = news.agents.filter((agent) => agent.host === host);
  agents.sort((one, other) => one.address.localeCompare(other.address));
  const beside = [
    news.paused.includes(host) && badge("paused", "warn"),
    h("span.muted", plural(agents.length, "agent")),
  ];
  return agents.length > 0 && section(host, beside, rows(agents.map((agent) => agentRow(agent, news))));
}

function agentRow(agent, news) {
  return row({
    key: agent.address,
    href: agentLink(agent.address),
    title: agent.address.slice(agent.host.length + 1),
    mark: [agent.unfetched && badge(`${agent.unfetched} unread`, "accent"), badge(...stateOf(agent, news))],
    lines: [
      facts(agent.harness, h("span.path", visible(agent.workspace)), agent.owes && `owes ${agent.owes}`),
    ],
  });
}

function nothing() {
  return empty(
    "No agents yet",
    h("p", "Run this once on each host. The coding agents that you open there then appear here."),
    command("ax init"),
  );
}
