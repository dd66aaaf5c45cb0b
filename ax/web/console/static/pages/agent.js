// Shows one agent: what it is doing, its conversation with the owner, and the controls that steer it.

import { order } from "../api.js";
import { h, redraw } from "../dom.js";
import { refresh } from "../live.js";
import { stateOf } from "../parts/agent-state.js";
import { badge, button, dialog, explanation, heading, toast, unanswered } from "../parts/controls.js";
import { back, section } from "../parts/lists.js";
import { isMailbox, message } from "../parts/message.js";
import { readLog, withContents } from "../parts/reading.js";
import { offerReopening } from "../parts/starting.js";
import { capital, facts, plural, visible, when } from "../parts/text.js";
import { writingBox } from "../parts/writing.js";

const MESSAGES = 10;
// Each look is an order, with a row in the audit log. So ax looks again only at an agent that is at work.
const LOOK_AGAIN_MS = 15_000;
const NOTHING_YET = "Nothing yet. Write to it here, and its answer also comes to Needs you.";
const KINDS = { prompt: "Was told", answer: "Said", tool: "Called", event: "Event", screen: "Screen" };
const ABORTS = {
  ended: "The turn has ended.",
  pending: "The turn has not ended yet. It ends when the running or next tool call does.",
  idle: "It is idle, so there was no turn to end.",
  not_running: "It has no running session, so there was no turn to end.",
};

export function open(address) {
  const host = address.split("/")[0];
  const state = h("div.marks");
  const summary = h("div.stack");
  const activity = h("div.stack");
  const conversation = h("div.stack");
  const writing = writingBox(address, `Write to ${address}`, () => ({ to: address }));
  let agent = null;
  let pages = 1;
  let looked = { status: undefined, at: 0 };

  function take(news) {
    agent = news.agents.find((one) => one.address === address);
    const silence = {
      errors: news.errors.filter((one) => one.host === host),
      awaited: news.awaited.filter((one) => one === host),
    };
    const isSilent = silence.errors.length + silence.awaited.length > 0;
    const waiting = news.waiting.filter((item) => item.address === address);
    const cardLink = { href: `#/needs/${waiting[0]?.id ?? ""}` };
    redraw(state, agent && badge(...stateOf(agent, news)));
    redraw(
      summary,
      agent && about(agent),
      agent && h("div.buttons.spread", controls(agent)),
      waiting.length &&
        h("a.notice.accent", cardLink, `It has ${plural(waiting.length, "card")} in Needs you ›`),
      !agent && !isSilent && h("p.notice", "No host lists an agent at this address now."),
      unanswered(silence),
    );
    const isStale = agent?.status === "busy" && Date.now() - looked.at > LOOK_AGAIN_MS;
    if (agent && !document.hidden && (agent.status !== looked.status || isStale)) look();
  }

  async function look() {
    const own = (looked = { status: agent?.status, at: Date.now() });
    const shown = await order("TailAgent", { address }).then(entries, (error) =>
      h("div.notice", explanation(error)),
    );
    if (own !== looked) return;
    const before = activity.querySelector("ol");
    const isReadingBack = before && before.scrollTop + before.clientHeight < before.scrollHeight - 1;
    redraw(activity, shown);
    const list = activity.querySelector("ol");
    if (!isReadingBack) list?.scrollTo(0, list.scrollHeight);
  }

  async function load(news) {
    const asked = pages;
    const log = await mailWith(address, pages);
    const items = await withContents(log.items.toReversed());
    if (asked !== pages) return;
    const isSilent = log.errors.some((one) => one.host === host);
    const earlier = () => {
      pages += 1;
      return load(news);
    };

    redraw(
      conversation,
      log.has_more && button("Show earlier messages", earlier),
      items.length
        ? h(
            "ol.messages",
            items.map((item) => message(item, news.host, { isAlone: true })),
          )
        : h("p.notice", isSilent ? `Nothing is known while ${host} does not answer.` : NOTHING_YET),
    );
  }

  const columns = h(
    "div.columns",
    section("What it is doing", button("Refresh", look, { style: "plain" }), activity),
    section("Conversation", null, conversation, writing),
  );
  return {
    title: address,
    view: [back("#/agents", "Agents"), heading(address, state), summary, columns],
    query: () => ({ parts: ["agents"] }),
    take,
    load,
  };
}

async function mailWith(address, pages) {
  const none = { items: [], errors: [] };
  if (!isMailbox(address)) return none;
  try {
    return await readLog({ between: ["owner", address] }, pages, MESSAGES);
  } catch (error) {
    // This host may not have heard of a new mailbox yet.
    if (error.code === "unknown_recipient") return none;
    throw error;
  }
}

function about(agent) {
  return h(
    "p.muted",
    facts(
      [`${agent.harness} in `, h("span.path", visible(agent.workspace))],
      agent.unfetched && [`${agent.unfetched} unread, the oldest from `, when(agent.unfetched_since)],
      agent.owes && `owes ${plural(agent.owes, "answer")}`,
      agent.waiting_for ?? agent.reason,
    ),
  );
}

function controls({ address, mailbox, session, paused }) {
  async function pause() {
    await order("Pause", { paused: !paused, address });
    toast(
      paused
        ? "Resumed. Mail that waits is noticed now."
        : "Paused. Mail keeps arriving, and does not wake it.",
    );
    refresh();
  }

  async function abort() {
    const { state, warnings } = await order("AbortAgent", { address });
    const lines = [ABORTS[state] ?? "ax cannot tell whether the turn has ended.", ...warnings];
    toast(
      lines.map((line) => h("p", line)),
      state === "pending" || warnings.length ? "warn" : "good",
    );
  }

  async function stop() {
    await order("StopAgent", { address });
    toast(`Closed the session of ${address}.`);
  }

  const confirmed = (action, title, text, work) =>
    button(action, () => dialog({ title, body: h("p", text), action, style: "danger", work }));
  return [
    mailbox && !session && button("Start", () => offerReopening(address), { style: "primary" }),
    session &&
      confirmed("Abort turn", `End the running turn of ${address}?`, "Its session stays open.", abort),
    mailbox && button(paused ? "Resume" : "Pause", pause, { key: "pause" }),
    session &&
      confirmed(
        "Stop",
        `Close the session of ${address}?`,
        "This works for a session that ax has started. Its mailbox and its mail are kept.",
        stop,
      ),
  ];
}

function entries({ entries, note }) {
  const entry = ({ at, kind, text, cut }) =>
    h(
      "li",
      h("header", h("strong", KINDS[kind] ?? capital(kind)), cut && "cut short", when(at)),
      kind === "tool" || kind === "screen" ? h("pre", visible(text)) : h("p", text),
    );
  return [
    entries.length && h("ol.activity", { tabindex: 0, "aria-label": "Its latest steps" }, entries.map(entry)),
    (note || !entries.length) && h("p.notice", note ?? "It has done nothing yet."),
  ];
}
