// Shows what agents wrote, and times. All of it stays text.

import { h } from "../dom.js";

const HIDDEN = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
const NAMES = { "\t": "\\t", "\r": "\\r" };

/** Return the text with a mark in place of each character that draws nothing or reorders others. */
export function visible(text) {
  return text.split(HIDDEN).map((part, place) => (place % 2 ? mark(part) : part));
}

function mark(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return h(character === "\t" ? "span.escape.tab" : "span.escape", NAMES[character] ?? `U+${code}`);
}

const PLAIN_TAGS = new Set("p br hr blockquote ul li em strong s table thead tbody tr th td".split(" "));

/** Build the tree that the server has made of some Markdown. */
export const prose = (tree) => h("div.prose", tree.map(node));

function node(item) {
  if (typeof item === "string") return item;
  const [tag, ...rest] = item;
  if (tag === "a") return link(rest[0], rest.slice(1));
  if (tag === "ol") return h("ol", { start: rest[0] }, rest.slice(1).map(node));
  if (tag === "code" || tag === "pre") return h(tag, visible(rest[0]));
  return h(PLAIN_TAGS.has(tag) ? tag : "span", rest.map(node));
}

/** A phone cannot hover, so a link whose label is not its target has that written beside it. */
function link(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return label.map(node);
  const anchor = h("a", { href: target, target: "_blank", rel: "noopener noreferrer" }, label.map(node));
  return [anchor, anchor.textContent !== target && [" ", h("span.target", `(${anchor.href})`)]];
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Join the facts that there are. */
export const facts = (...all) =>
  all.filter(Boolean).flatMap((fact, place) => (place ? [" · ", fact] : [fact]));

export function agentLink(address) {
  return `#/agents/${address.split("/").map(encodeURIComponent).join("/")}`;
}

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
];

function relative(timestamp) {
  const seconds = (Date.now() - Date.parse(timestamp)) / 1000;
  const [size, unit] = UNITS.find(([one]) => Math.abs(seconds) >= one) ?? [];
  if (!unit) return "just now";
  const span = `${Math.round(Math.abs(seconds) / size)} ${unit}`;
  return seconds < 0 ? `in ${span}` : `${span} ago`;
}

/** Return a time that keeps itself current, such as "5 min ago". */
export function when(timestamp) {
  return h("time", { datetime: timestamp, title: new Date(timestamp).toLocaleString() }, relative(timestamp));
}

setInterval(() => {
  for (const time of document.querySelectorAll("time")) time.textContent = relative(time.dateTime);
}, 20_000);
