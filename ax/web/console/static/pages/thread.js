// Shows a thread as a conversation. Reading it here is no fetch.

import { call } from "../api.js";
import { h, redraw } from "../dom.js";
import { button, empty, heading, unanswered } from "../parts/controls.js";
import { back, paged } from "../parts/lists.js";
import { isMailbox, isOwner, message } from "../parts/message.js";
import { withContents } from "../parts/reading.js";
import { writingBox } from "../parts/writing.js";

const MESSAGES = 199; // An older host looks for the thread only among this many of its latest messages.

export function open(id, signal) {
  const title = heading("Thread");
  const body = h("div.stack");
  const foot = h("div");
  let pages = 1;
  let answering = null;
  // A host that stops answering must not take its messages off the page.
  let shown = [];

  async function load(news) {
    const asked = pages;
    const log = await paged(pages, MESSAGES, (paging) => call("LogThread", { id, paging }));
    const named = log.items.find((item) => item.id === id && item.thread !== id);
    if (named && !log.items.some((item) => item.thread === id) && !signal.aborted) {
      return location.replace(`#/mail/thread/${named.thread}`);
    }
    const listed = [...new Map(log.items.map((item) => [item.id, item])).values()].reverse();
    const isSilent = (item) => log.errors.some(({ host }) => host === item.host);
    for (const [place, item] of shown.entries()) {
      if (isSilent(item) && !listed.some((one) => one.id === item.id)) listed.splice(place, 0, item);
    }
    const items = await withContents(listed);
    if (asked !== pages) return;
    shown = items;
    const earlier = () => {
      pages += 1;
      return load(news);
    };
    title.firstChild.textContent = items[0]?.subject ?? "Thread";
    redraw(
      body,
      unanswered(log),
      log.has_more && button("Show earlier messages", earlier),
      items.length
        ? h(
            "ol.messages",
            { "data-key": "messages" },
            items.map((item) => message(item, news.host)),
          )
        : nothing(),
    );
    offerReply(items.findLast((item) => partner(item) && (item.host === news.host || isOwner(item.to))));
  }

  function offerReply(item) {
    // A half-written reply stays with the message that it was begun for.
    if (!item || foot.querySelector("textarea")?.value) return;
    const to = partner(item);
    if (to !== answering?.to)
      foot.replaceChildren(writingBox(`${to} ${id}`, `Reply to ${to}`, () => answering));
    answering = { to, answers: item.id, request: !isOwner(item.to) };
  }

  return { title: "Thread", view: [back("#/mail", "Mail"), title, body, foot], load };
}

/** What the owner or ax wrote is followed up with its recipient. */
const partner = (item) => [item.from, ...item.to.split(",")].find(isMailbox);

function nothing() {
  return empty(
    "This thread was not found",
    h("p", "No host that answered has it. It may have been pruned."),
    h("p", h("a", { href: "#/mail" }, "See the latest threads")),
  );
}
