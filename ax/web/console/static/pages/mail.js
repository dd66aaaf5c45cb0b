// Lists the newest threads of all hosts, or the messages of this host that are still under way.

import { h, redraw } from "../dom.js";
import { button, empty, unanswered } from "../parts/controls.js";
import { row, rows, tabbed } from "../parts/lists.js";
import { actions, nameOf, standing, stateBadge } from "../parts/message.js";
import { readLog } from "../parts/reading.js";
import { taskFacts } from "../parts/tasks.js";
import { facts, when } from "../parts/text.js";

const MESSAGES = 60;
const PREVIEW = 100; // The daemon cuts a text at this many characters.

export const open = (tab) => (tab === "outbox" ? outbox() : threads());

function threads() {
  const body = h("div.stack");
  let pages = 1;

  async function load() {
    const asked = pages;
    const log = await readLog({}, pages, MESSAGES);
    if (asked !== pages) return;
    const older = () => {
      pages += 1;
      return load();
    };
    const byThread = new Map();
    for (const item of log.items) byThread.set(item.thread, [...(byThread.get(item.thread) ?? []), item]);
    redraw(
      body,
      unanswered(log),
      rows([...byThread.values()].map(threadRow)) ||
        empty(
          "No mail yet",
          h("p", "Write to one of your ", h("a", { href: "#/agents" }, "agents"), " to begin."),
        ),
      log.has_more && button("Show older threads", older),
    );
  }

  return { title: "Mail", view: [...tabbed("Mail", "Threads"), body], load };
}

/** Return a message's preview without the commonest marks of Markdown. */
const gist = ({ preview }) => preview && preview.replace(/\*\*|`/g, "") + (preview.length < PREVIEW ? "" : "…");

/** The newest message comes first. */
function threadRow(items) {
  const [last, first] = [items[0], items.at(-1)];
  const parties = new Set(
    items.toReversed().flatMap((item) => nameOf(`${item.from},${item.to}`).split(", ")),
  );
  const title = first.subject ?? (gist(first) || "No subject");
  return row({
    key: last.thread,
    href: `#/mail/thread/${last.thread}`,
    title: h("bdi", title),
    mark: when(last.sent_at),
    lines: [
      gist(last) && gist(last) !== title && [h("bdi.preview", gist(last))],
      [
        h("span.parties", [...parties].join(", "), items.length > 1 && ` · ${items.length}`),
        stateBadge(last),
      ],
    ],
  });
}

function outbox() {
  const body = h("div.stack");

  function take({ host, queue, queue_has_more }) {
    const nothing = empty(
      "Nothing is under way",
      h("p", `Mail to or from ${host} is listed here until it has been fetched, with what it waits for.`),
      h("p", h("a", { href: "#/agents" }, "Write to an agent")),
    );
    redraw(
      body,
      rows(queue.map((item) => outboxRow(item, host))) || nothing,
      queue_has_more && h("p.notice", `These are the oldest ${queue.length}. More are under way.`),
    );
  }

  return {
    title: "Outbox",
    view: [...tabbed("Mail", "Outbox"), body],
    query: () => ({ parts: ["queue", "queue_has_more"] }),
    take,
  };
}

function outboxRow(item, host) {
  return row({
    key: `${item.from} ${item.id}`,
    title: h(
      "a",
      { href: `#/mail/thread/${item.thread}` },
      h("bdi", item.subject ?? (gist(item) || item.id)),
    ),
    mark: stateBadge(item),
    lines: [
      facts(`${nameOf(item.from)} to ${nameOf(item.to)}`, when(item.sent_at)),
      item.task && facts(...taskFacts(item.task)),
      facts(...standing(item), item.expires_at && ["expires ", when(item.expires_at)]),
    ],
    actions: actions(item, host),
  });
}
