// Makes the lists and tabs that the pages after the first share.

import { h } from "../dom.js";
import { heading } from "./controls.js";

const TABS = {
  Mail: { Threads: "#/mail", Queues: "#/mail/queues", Outbox: "#/mail/outbox", "Who talks": "#/mail/graph" },
  Hosts: { Fleet: "#/hosts", Devices: "#/hosts/devices", Health: "#/hosts/health", Audit: "#/hosts/audit" },
};

/** Return the heading of a page that has tabs, and the tabs. */
export function tabbed(page, current, ...beside) {
  const tab = ([name, href]) => h("a", { href, "aria-current": name === current && "page" }, name);
  return [heading(page, beside), h("nav.tabs", { "aria-label": page }, Object.entries(TABS[page]).map(tab))];
}

export const back = (href, name) => h("a.back", { href }, h("span", { "aria-hidden": "true" }, "‹"), name);

export function section(title, beside, ...contents) {
  return h("section.section", { "data-key": title }, h("header", h("h2", title), beside), contents);
}

export const rows = (items) => items.length > 0 && h("ul.rows", items);

/** Return a row with a title, a `mark` beside that, and lines below. It has a link or else `actions`. */
export function row({ key, href, title, mark, lines = [], actions }) {
  const details = lines.filter((line) => line?.length).map((line) => h("div.line", line));
  const summary = h("div.summary", h("div.title", h("strong", title), mark), details);
  const whole = href
    ? h("a.row", { href }, summary)
    : h("div.row", summary, actions && h("div.buttons", actions));
  return h("li", { "data-key": key }, whole);
}

/** Return the newest `pages` pages of a list as one. `ask` is given the paging of each. */
export async function paged(pages, limit, ask) {
  const whole = await ask({ limit });
  for (let read = 1; read < pages && whole.has_more; read += 1) {
    const page = await ask({ limit, after: whole.next_after });
    Object.assign(whole, page, { items: [...whole.items, ...page.items] });
  }
  return whole;
}
