// Draws who talks to whom: each party is a dot on a circle, and a thicker line is more mail.

import { h, redraw, svg } from "../dom.js";
import { empty, unanswered } from "../parts/controls.js";
import { row, rows, tabbed } from "../parts/lists.js";
import { isAx, nameOf } from "../parts/message.js";
import { readLog } from "../parts/reading.js";
import { facts, plural, when } from "../parts/text.js";

const MESSAGES = 199;
const REST_MS = 5000;
const PARTIES = 12;
const PAIRS = 20;
const LABEL = 13;
const RADIUS = 100;

export function open() {
  const body = h("div.stack");

  async function load() {
    const log = await readLog({}, 1, MESSAGES);
    const pairs = pairsOf(log.items);
    const scope = `From the latest ${plural(log.items.length, "message")} of your hosts`;
    redraw(
      body,
      unanswered(log),
      pairs.length
        ? [
            h("figure.graph", picture(pairs), h("figcaption", scope)),
            rows(pairs.slice(0, PAIRS).map(pairRow)),
          ]
        : empty(
            "Nobody has talked yet",
            h("p", "Ask one agent to write to another, and the two appear here."),
          ),
    );
  }

  return { title: "Who talks", view: [...tabbed("Mail", "Who talks"), body], load, restMs: REST_MS };
}

/** Count the mail between each two parties, the busiest first. The items have the newest first. */
function pairsOf(items) {
  const pairs = new Map();
  // ax's own notices are no talk.
  for (const item of items.filter(({ from }) => !isAx(from))) {
    for (const { to } of item.recipients) {
      const ends = [nameOf(item.from), nameOf(to)];
      const key = ends.toSorted().join(" ");
      if (!pairs.has(key)) pairs.set(key, { key, ends, count: 0, out: 0, last: item.sent_at });
      const pair = pairs.get(key);
      pair.count += 1;
      if (pair.ends[0] === ends[0]) pair.out += 1;
    }
  }
  return [...pairs.values()].sort(
    (one, other) => other.count - one.count || one.key.localeCompare(other.key),
  );
}

function picture(pairs) {
  // Sorting by name puts the agents of a host side by side, and keeps each in its place.
  const parties = [...new Set(pairs.flatMap((pair) => pair.ends))].slice(0, PARTIES).sort();
  const direction = (party) => {
    const angle = 2 * Math.PI * (parties.indexOf(party) / parties.length + 0.5);
    return [Math.cos(angle), Math.sin(angle)];
  };
  const place = (party) => direction(party).map((part) => part * RADIUS);

  const line = ({ ends, count }) => {
    const [from, to] = ends.map(place);
    const bend = from.map((part, axis) => (part + to[axis]) / 5);
    return svg("path", { d: `M${from} Q${bend} ${to}`, "stroke-width": 1 + (6 * count) / pairs[0].count });
  };
  const dot = (party) => {
    const [[cx, cy], [across, down]] = [place(party), direction(party)];
    const side = Math.abs(across) < 0.2 ? "middle" : across > 0 ? "start" : "end";
    const [host, name] = party.includes("/") ? party.split(/\/(.*)/) : ["", party];
    const label = { x: cx + across * 13, y: cy + down * 22, "text-anchor": side };
    return [
      svg("circle", { cx, cy, r: 6, class: party === "you" && "own" }),
      svg("text", { ...label, dy: host ? 0 : 4 }, shortened(name)),
      svg("text.host", { ...label, dy: 11 }, shortened(host)),
    ];
  };
  const drawn = pairs.filter(({ ends }) => ends.every((party) => parties.includes(party)));
  const frame = {
    viewBox: "-195 -145 390 290",
    role: "img",
    "aria-label": "The busiest pairs of the list below",
  };
  return svg("svg", frame, drawn.map(line), parties.map(dot));
}

const shortened = (name) => (name.length > LABEL ? `${name.slice(0, LABEL - 1)}…` : name);

function pairRow({ key, ends, count, out, last }) {
  const isMutual = out < count;
  return row({
    key,
    title: ends.join(isMutual ? " ↔ " : " → "),
    mark: when(last),
    lines: [facts(plural(count, "message"), isMutual && `${out} out, ${count - out} back`)],
  });
}
