// Shows a thread as a conversation. Reading it here is no fetch.

import { h, redraw } from "../dom.js";
import { button, empty, heading, unanswered } from "../parts/controls.js";
import { back } from "../parts/lists.js";
import { isMailbox, isOwner, message } from "../parts/message.js";
import { logged, readLog, readThread, withContents } from "../parts/reading.js";
import { writingBox } from "../parts/writing.js";

// What has been read of the log is remembered, so only the first look has to go far back.
const FIRST_LOOK = 199;
const LATER_LOOK = 30;

export function open(id) {
  const title = heading("Thread");
  const body = h("div.stack");
  const foot = h("div");
  let pages = 1;
  let look = FIRST_LOOK;
  let answering = null;

  async function load(news) {
    // Another host gives its part of a thread only as entries of its log.
    const [here, log] = await Promise.all([readThread(id, pages), readLog({}, 1, look)]);
    look = LATER_LOOK;
    const ids = new Set(here.items.map((item) => item.id));
    const isElsewhere = (item) => item.thread === id && item.host !== news.host && !ids.has(item.id);
    const elsewhere = here.has_more ? [] : [...logged.values()].filter(isElsewhere);
    const items = await withContents([...here.items, ...elsewhere]);
    if (elsewhere.length) items.sort((one, other) => Date.parse(one.sent_at) - Date.parse(other.sent_at));
    const later = () => {
      pages += 1;
      return load(news);
    };
    title.firstChild.textContent = items[0]?.subject ?? "Thread";
    redraw(
      body,
      unanswered(log),
      items.length
        ? h(
            "ol.messages",
            items.map((item) => message(item, news.host)),
          )
        : nothing(news.host),
      here.has_more && button("Show later messages", later),
    );
    offerReply(items.findLast((item) => partner(item) && (ids.has(item.id) || isOwner(item.to))));
  }

  function offerReply(item) {
    const to = item && partner(item);
    // A half-written reply stays with the agent that it was begun for.
    if (!item || (to !== answering?.to && foot.querySelector("textarea")?.value)) return;
    if (to !== answering?.to)
      foot.replaceChildren(writingBox(`${to} ${id}`, `Reply to ${to}`, () => answering));
    answering = { to, answers: item.id, request: !isOwner(item.to) };
  }

  return { title: "Thread", view: [back("#/mail", "Mail"), title, body, foot], load };
}

/** What the owner or ax wrote is followed up with its recipient. */
const partner = (item) => [item.from, ...item.to.split(",")].find(isMailbox);

function nothing(host) {
  return empty(
    "This thread was not found",
    h("p", `It is not on ${host}, nor among the latest mail of your other hosts.`),
    h("p", h("a", { href: "#/mail" }, "Look for it among the older threads")),
  );
}
