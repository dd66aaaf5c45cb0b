// Finds the whole text of logged messages, which may be kept on this host or on another.

import { call } from "../api.js";
import { paged } from "./lists.js";
import { isOwner } from "./message.js";

const THREAD_PAGE = 100;

/** This has each message that a page has seen in the merged log of all hosts, by its ID. */
export const logged = new Map();

export async function readLog(selection, pages, limit) {
  const log = await paged(pages, limit, (paging) => call("Log", { selection, paging, all_hosts: true }));
  for (const item of log.items) logged.set(item.id, item);
  return log;
}

/** Return what this host has of a thread, oldest first. */
export async function readThread(id, pages) {
  try {
    return await paged(pages, THREAD_PAGE, (paging) => call("ReadThread", { id, paging }));
  } catch (error) {
    if (error.code !== "unknown_message") throw error;
    return { items: [], has_more: false };
  }
}

// A message's content never changes, so it is asked for until it is found, and no more.
const contents = new Map();
const keyOf = (item) => `${item.id} ${item.sent_at}`;

/** Give each item its `content`, if this host has the message or it was written to the owner. */
export async function withContents(items) {
  for (const item of items) {
    if (item.content || contents.has(keyOf(item))) continue;
    const { items: thread } = await readThread(item.id, 3);
    for (const one of thread) contents.set(keyOf(one), one.content);
    if (contents.has(keyOf(item))) continue;
    if (!isOwner(item.to)) contents.set(keyOf(item), null);
    else await readFromFeed(item);
  }
  return items.map((item) => ({ ...item, content: item.content ?? contents.get(keyOf(item)) }));
}

async function readFromFeed(item) {
  try {
    const [whole] = (await call("ReadFeed", { ids: [item.id] })).items;
    if (!whole.cut) contents.set(keyOf(item), whole);
  } catch (error) {
    if (error.code === "unknown_message") contents.set(keyOf(item), null);
    else if (error.code !== "host_unreachable") throw error;
  }
}
