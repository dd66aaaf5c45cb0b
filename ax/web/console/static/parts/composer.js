// Makes a box to write in. What is written outlasts a lost connection and a reload, and is stored only once.

import { call, newId } from "../api.js";
import { h } from "../dom.js";
import { attempt } from "./controls.js";

const PREFIX = "ax.draft.";

/** Return a text area whose text is kept under this key until `discard` is called. */
export function draftBox(key, label) {
  const stored = PREFIX + key;
  const read = () => JSON.parse(localStorage.getItem(stored)) ?? {};
  const box = h("textarea", { "aria-label": label, placeholder: label, rows: 1, oninput: save, onkeydown });
  box.value = read().text ?? "";

  function save() {
    if (box.value) localStorage.setItem(stored, JSON.stringify({ ...read(), text: box.value }));
    else localStorage.removeItem(stored);
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) box.form.requestSubmit();
  }

  return {
    box,
    set(text) {
      box.value = text;
      save();
    },
    discard: () => localStorage.removeItem(stored),
    /** Return the ID to send the present text under. The same words get the same ID until `forgetId`. */
    id() {
      const { id, tried } = read();
      const draft = { text: box.value, tried: box.value, id: tried === box.value ? id : newId("m") };
      localStorage.setItem(stored, JSON.stringify(draft));
      return draft.id;
    },
    forgetId: () => localStorage.setItem(stored, JSON.stringify({ text: box.value })),
  };
}

/** Send a draft as the owner, and return the result. `fields` has `to`, and may have `answers` or `request`. */
export async function sendDraft(draft, fields) {
  try {
    const sent = await call("Write", { ...fields, id: draft.id(), text: draft.box.value });
    draft.discard();
    return sent;
  } catch (error) {
    if (error.stored) draft.forgetId(); // It was stored and refused, so another try is another message.
    if (error.stored === null) {
      Object.assign(error, {
        hint: "Your text is kept. Sent again as it is, it arrives only once.",
        next: null,
      });
    }
    throw error;
  }
}

/** Return a form that runs `work` when its draft is submitted by `submit`. */
export function draftForm(draft, submit, work, ...children) {
  async function send() {
    draft.box.readOnly = true;
    try {
      await work();
    } finally {
      draft.box.readOnly = submit.matches(":disabled");
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    if (submit.matches(":disabled")) return;
    if (draft.box.value.trim()) attempt(submit, send);
    else draft.box.focus();
  }

  return h("form", { onsubmit }, children);
}

/** Say how far a message that was just sent has come. */
export const progress = (sent) => sent.label + (sent.reason ? ` (${sent.reason})` : "");

export function discardAllDrafts() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
}
