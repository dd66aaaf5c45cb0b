// Shows the feeds of all hosts as cards. A new card goes at the end, and none leaves until the person says so.

import { h, redraw } from "../dom.js";
import { refresh } from "../live.js";
import { Card } from "../parts/card.js";
import { button, command, empty, heading, toast, unanswered } from "../parts/controls.js";

// A session is seen to wait a moment before its prompt is known, and for a moment after that is answered.
const BARE_PROMPT_MS = 2500;

/** Such an item says only that a session waits. */
const isBarePrompt = (item) => item.cause === "prompt" && !item.id;

export function open(linked, signal) {
  const cards = new Map();
  const firstSeen = new Map();
  const list = h("div.cards");
  const below = h("div.stack");
  const announcement = h("p.unseen", { role: "status" });
  const clear = button("Clear settled", clearSettled, { style: "plain" });
  const jump = button("New below ↓", () => list.lastChild.scrollIntoView(), { style: "primary jump" });
  const newest = new IntersectionObserver(([entry]) => {
    jump.hidden = entry.isIntersecting;
    if (entry.isIntersecting) newest.disconnect();
  });
  clear.hidden = jump.hidden = true;
  let batches = 1;
  let latest = null;

  function take(news) {
    const isOpening = !latest || latest.awaited.length > 0;
    latest = news;
    const offered = new Set(news.cards.map((item) => item.key));
    for (const key of firstSeen.keys()) if (!offered.has(key)) firstSeen.delete(key);
    for (const item of news.cards) if (isOpening || isSteady(item)) add(item, isOpening);
    const gone = new Set(news.gone);
    const waiting = [...cards.values()].map((card) => card.item).filter((item) => !gone.has(item.key));
    for (const [key, card] of cards) {
      if (gone.has(key)) card.setAbsence(...absence(card.item, [...waiting, ...news.cards], news));
      else card.setAbsence(null, false);
    }
    drawRest();
    if (linked) showLinked(news);
  }

  function isSteady(item) {
    if (!isBarePrompt(item)) return true;
    if (!firstSeen.has(item.key)) {
      firstSeen.set(item.key, performance.now());
      setTimeout(() => signal.aborted || refresh(), BARE_PROMPT_MS);
    }
    return performance.now() - firstSeen.get(item.key) >= BARE_PROMPT_MS;
  }

  function add(item, isOpening) {
    const card = new Card(item, { onSettled: drawRest, onGrown: () => hesitateAfter(card) });
    cards.set(item.key, card);
    list.append(card.node);
    if (isOpening) return;
    announcement.textContent = `New: ${card.node.ariaLabel}`;
    newest.disconnect();
    newest.observe(card.node);
  }

  /** The cards below one that has grown have moved, perhaps seconds after the press that asked for it. */
  function hesitateAfter(grown) {
    const all = [...cards.values()];
    for (const card of all.slice(all.indexOf(grown) + 1)) card.hesitate();
  }

  function drawRest() {
    clear.hidden = ![...cards.values()].some((card) => card.isSettled && card.node.isConnected);
    const more = () => {
      batches += 1;
      refresh();
    };
    redraw(
      below,
      !list.firstChild && !latest.awaited.length && nothing(latest),
      latest.left_out && button(`Show more (${latest.left_out})`, more),
      unanswered(latest),
    );
  }

  function clearSettled() {
    for (const [key, card] of cards) {
      card.hesitate();
      if (!card.isSettled) continue;
      card.node.remove();
      // The feed may still list an item that was settled here, and it must not come back as a new card.
      if (latest.gone.includes(key)) cards.delete(key);
    }
    drawRest();
    document.querySelector("h1").focus();
  }

  function showLinked(news) {
    const card = [...cards.values()].find(({ item }) => item.id === linked);
    if (card) {
      card.node.classList.add("linked");
      card.node.scrollIntoView();
      card.node.focus({ preventScroll: true });
    } else if (news.awaited.length) {
      return;
    } else if (news.errors.length) {
      toast("What that link is about is on no host that has answered.", "warn");
    } else {
      toast("What that link is about has been settled.", "quiet");
    }
    linked = null;
  }

  return {
    title: "Needs you",
    view: [heading("Needs you", clear), list, below, announcement, jump],
    query: () => ({ cards: { known: [...cards.keys()], batches, linked } }),
    take,
  };
}

/** Return the words for an item that has left the feed, and whether it is known to have ended. */
function absence(item, waiting, { hosts, awaited, errors }) {
  if (!hosts.includes(item.host)) return [`${item.host} is no longer one of your hosts.`, true];
  const hides = ({ host, harness }) =>
    host === item.host && (!harness || (item.cause === "prompt" && harness === item.harness));
  if (awaited.includes(item.host) || errors.some(hides)) {
    return [`${item.host} does not say whether this still waits.`, false];
  }
  const isItsPrompt = (one) => one.prompt && one.host === item.host && one.session === item.session;
  if (isBarePrompt(item) && waiting.some(isItsPrompt)) return ["Its prompt has a card of its own now.", true];
  return [item.prompt ? "Settled elsewhere, or control was turned off." : "Settled elsewhere.", true];
}

function nothing({ errors }) {
  return empty(
    errors.length ? "Nothing needs you, as far as is known" : "Nothing needs you",
    h("p", "Prompts, questions and answers from all of your hosts appear here as they come."),
    h("p", "To approve prompts here, their host needs control on. Where it is off, run:"),
    command("ax admin control on"),
  );
}
