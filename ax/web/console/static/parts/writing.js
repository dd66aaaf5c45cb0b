// Makes the box under a conversation.

import { h } from "../dom.js";
import { refresh } from "../live.js";
import { draftBox, draftForm, progress, sendDraft } from "./composer.js";
import { toast } from "./controls.js";

/** `fields()` says whom the message is for, and what it answers. Each is a request, so that it can be answered. */
export function writingBox(key, label, fields) {
  const draft = draftBox(key, label);
  const submit = h("button.primary", "Send");

  async function send() {
    const sent = await sendDraft(draft, { request: true, ...fields() });
    draft.set("");
    toast(`To ${sent.to}: ${progress(sent)}.`);
    refresh();
  }

  return draftForm(draft, submit, send, h("div.writing", draft.box, submit));
}
