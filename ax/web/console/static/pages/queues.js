// Lists the queues of all hosts, or the agents and tasks of one.

import { call } from "../api.js";
import { h, redraw } from "../dom.js";
import { badge, button, command, empty, heading, unanswered } from "../parts/controls.js";
import { back, paged, row, rows, section, tabbed } from "../parts/lists.js";
import { nameOf } from "../parts/message.js";
import { withContents } from "../parts/reading.js";
import { taskBadge, taskFacts } from "../parts/tasks.js";
import { agentLink, facts, plural, when } from "../parts/text.js";
import { writingBox } from "../parts/writing.js";

const COUNTED = ["open", "taken", "done", "failed"];
const TASKS = 50;
const TITLE = 200;
// No news tells of another host's tasks, and a busy queue changes many times a second.
const PACE = { isPolled: true, restMs: 3000 };

export const open = (address) => (address ? oneQueue(address) : everyQueue());

const listQueues = () => call("ListQueues", { paging: { limit: 1000 } });

function everyQueue() {
  const body = h("div.stack");

  async function load() {
    const found = await listQueues();
    redraw(body, unanswered(found), rows(found.items.map(queueRow)) || nothing(found));
  }

  return { title: "Queues", view: [...tabbed("Mail", "Queues"), body], load, ...PACE };
}

function queueRow(queue) {
  return row({
    key: queue.address,
    href: `#/mail/queues/${queue.address}`,
    title: queue.address,
    mark: queue.open && badge(`${queue.open.toLocaleString("en")} open`, "warn"),
    lines: [counts(queue), joined(queue, (address) => address)],
  });
}

const counts = (queue) => facts(...COUNTED.map((state) => `${queue[state].toLocaleString("en")} ${state}`));

/** A queue's host names only some of many agents, and none to a host that may not take its tasks. */
function joined({ agents, joined: named }, show) {
  if (!agents) return "No agent is joined now";
  if (!named.length) return `${plural(agents, "agent")} joined`;
  const others = agents > named.length && ` and ${agents - named.length} more`;
  return ["Joined by ", named.map((address, place) => [place && ", ", show(address)]), others];
}

function nothing({ errors }) {
  return empty(
    errors.length ? "No queues, as far as is known" : "No queues yet",
    h("p", "A queue gives each task to one free agent. Make one on a host that is always on:"),
    command("ax queue create NAME"),
  );
}

function oneQueue(address) {
  const summary = h("div.stack");
  const tasks = h("div.stack");
  const writing = writingBox(address, `A new task for ${address}`, () => ({ to: address }));
  let asked = { everything: false, pages: 1 };

  async function load(news) {
    const own = asked;
    const { everything, pages } = own;
    const [found, listed] = await Promise.all([
      listQueues(),
      paged(pages, TASKS, (paging) => call("ListTasks", { queue: address, everything, paging })),
    ]);
    const items = await withTitles(listed.items, address.split("/")[0], news);
    if (own !== asked) return;
    const ask = (changes) => {
      asked = { ...asked, ...changes };
      return load(news);
    };
    const queue = found.items.find((one) => one.address === address);
    const link = (agent) => h("a", { href: agentLink(agent) }, agent);
    redraw(
      summary,
      queue && h("p.muted", counts(queue), h("br"), joined(queue, link)),
      queue?.agents === 0 && [
        h("p.muted", "An agent is woken for its tasks once it has run:"),
        command(`ax queue join ${address}`),
      ],
    );
    const toggle = () => ask({ everything: !everything, pages: 1 });
    redraw(
      tasks,
      section(
        "Tasks, oldest first",
        button(everything ? "Hide finished" : "Show finished", toggle, { style: "plain", key: "finished" }),
        rows(items.map(taskRow)) || h("p.notice", "No task is open or taken. Write one above."),
      ),
      listed.has_more && button("Show later tasks", () => ask({ pages: pages + 1 })),
    );
  }

  const view = [back("#/mail/queues", "Queues"), heading(address), summary, writing, tasks];
  return { title: address, view, load, ...PACE };
}

/** A task with no subject goes by its first words, if its host is the owner's and so gives them. */
async function withTitles(items, host, { hosts }) {
  const untitled = hosts.includes(host) ? items.filter((item) => !item.subject) : [];
  const read = await withContents(untitled.map((item) => ({ ...item, host })));
  const firstWords = new Map(read.map(({ id, content }) => [id, content?.tree.map(words).join(" ")]));
  return items.map((item) => ({
    ...item,
    title: item.subject || firstWords.get(item.id)?.slice(0, TITLE).trim() || item.id,
  }));
}

/** Return the text of a node of a message's tree. */
function words(node) {
  if (typeof node === "string") return node;
  const [tag, ...rest] = node;
  const inner = rest.slice(["a", "ol"].includes(tag) ? 1 : 0).map(words);
  return inner.join("") + (["br", "li"].includes(tag) ? " " : "");
}

function taskRow({ id, from, title, sent_at, task }) {
  return row({
    key: `${from} ${id}`,
    href: `#/mail/thread/${id}`,
    title: h("bdi", title),
    mark: taskBadge(task),
    lines: [facts(`from ${nameOf(from)}`, when(sent_at), ...taskFacts(task))],
  });
}
