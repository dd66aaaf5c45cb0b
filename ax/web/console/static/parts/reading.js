// Reads the merged log of all hosts, and the whole text of its messages from the hosts that keep them.

import { call } from "../api.js";
import { paged } from "./lists.js";

export const readLog = (selection, pages, limit) =>
  paged(pages, limit, (paging) => call("Log", { selection, paging, all_hosts: true }));

// A message's content never changes, so it is asked for until its host has answered, and no more.
const contents = new Map();
const keyOf = (item) => `${item.from} ${item.id}`;

/** Give each item its `content`, which is null if that is not kept, or else say why it is `unread`. */
export async function withContents(items) {
  const lacking = items.filter((item) => !contents.has(keyOf(item)));
  const troubles = new Map();

  async function readOn(host) {
    const left = lacking.filter((item) => item.host === host);
    try {
      while (left.length) {
        const found = await call("ReadContents", { host, ids: left.map((item) => item.id) });
        for (const content of found) contents.set(keyOf(left.shift()), content);
      }
    } catch (error) {
      if (error.code !== "host_unreachable") throw error;
      troubles.set(host, error.message);
    }
  }

  await Promise.all([...new Set(lacking.map((item) => item.host))].map(readOn));
  return items.map((item) => ({
    ...item,
    content: contents.get(keyOf(item)),
    unread: !contents.has(keyOf(item)) && troubles.get(item.host),
  }));
}
