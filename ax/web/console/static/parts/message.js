// Shows one message of a conversation, with its state and what it waits for.

import { call, order } from "../api.js";
import { h } from "../dom.js";
import { refresh } from "../live.js";
import { progress } from "./composer.js";
import { content } from "./content.js";
import { badge, button, command, dialog, toast } from "./controls.js";
import { taskBadge, taskFacts } from "./tasks.js";
import { facts, when } from "./text.js";

const TONES = { fetched: "good", delivered: "quiet", cancelled: "quiet", expired: "bad", failed: "bad" };

export const isMailbox = (party) => /^[^/@]+\/[a-z0-9][a-z0-9._-]*$/.test(party);
export const isOwner = (party) => /^owner@[^/]*$/.test(party);
export const isAx = (party) => /^ax@[^/]*$/.test(party);

/** Name a party, or a list of them with commas. */
export function nameOf(parties) {
  return parties.replace(/(^|,)owner@[^/,]*(?=,|$)/g, "$1you").replaceAll(",", ", ");
}

/** The daemon's labels speak of agents, which would be wrong of a message to the owner. */
export function stateBadge({ state, label, to, task }) {
  if (task && ["delivered", "fetched"].includes(state)) return taskBadge(task);
  const ownLabel = isOwner(to) && { delivered: "in your feed", fetched: "seen" }[state];
  return badge(ownLabel || label, TONES[state] ?? "warn");
}

/** Return the facts that say what a recipient's copy waits for, or how it ended. */
export function standing({ reason, uncertain, unsent_bytes, notice, open, outcome }) {
  return [
    reason,
    uncertain && "may have arrived",
    unsent_bytes && `${unsent_bytes.toLocaleString("en")} bytes yet to leave`,
    notice && notice.state !== "owed" && `notice ${notice.state}`,
    open && "awaits an answer",
    outcome && [outcome.state, outcome.note && !outcome.reply && [": ", h("bdi", outcome.note)]],
  ];
}

/**
 * Show a message of the log. One with no `content` has only its preview. `host` serves this page.
 *
 * `isAlone` means that it stands outside its thread, and so needs its subject and a link to the rest.
 */
export function message(item, host, { isAlone = false } = {}) {
  const inThread = isAlone && h("a.button.plain", { href: `#/mail/thread/${item.thread}` }, "Thread");
  const recipient = (one) =>
    h(
      "p",
      stateBadge(one),
      h("span", item.recipients.length > 1 && `${nameOf(one.to)} `, facts(...standing(one))),
    );
  return h(
    "li.message",
    { "data-key": `${item.from} ${item.id}`, class: isOwner(item.from) && "own" },
    h("header", h("strong", nameOf(item.from)), h("span", `to ${nameOf(item.to)}`), when(item.sent_at)),
    h(
      "div.bubble",
      item.revoked && h("p.notice.bad", "Its host has been revoked since. Do not trust it."),
      isAlone && !item.parent && item.subject && h("p", h("strong", h("bdi", item.subject))),
      item.content ? content(item, item.content) : preview(item),
    ),
    h(
      "footer",
      item.recipients.map(recipient),
      item.task && h("p", taskBadge(item.task), h("span", facts(...taskFacts(item.task)))),
      h("div.buttons", actions(item, host, "plain"), inThread),
    ),
  );
}

function preview({ id, host, preview, unread }) {
  if (!unread) return h("p.muted", `Its text is not kept on ${host}.`);
  return [
    preview && h("p", h("bdi", preview)),
    h("p.muted", `This is only a preview. ${unread} To read it all, run this there:`),
    command(`ax admin thread ${id}`),
  ];
}

/** Only the host that sent a message can cancel or retry it. ax's own reports are left alone. */
export function actions({ id, from, to, direction, recipients, host: keeper }, host, style) {
  if (direction === "in" || (keeper ?? host) !== host) return null;
  const has = (...states) =>
    !isAx(from) && recipients.some((one) => states.includes(one.state) && !isOwner(one.to));
  const change = async (make, name) => {
    toast(`To ${nameOf(to)}: ${progress(await make(name, { id, owner: true }))}.`);
    refresh();
  };
  const confirm = () =>
    dialog({
      title: `Cancel this message to ${nameOf(to)}?`,
      body: h("p", "It is taken back unless it has been fetched by then."),
      action: "Cancel the message",
      style: "danger",
      work: () => change(call, "Cancel"),
    });
  return [
    has("waiting", "delivered") && button("Cancel", confirm, { style }),
    has("expired") && button("Retry", () => change(order, "Retry"), { style }),
  ];
}
