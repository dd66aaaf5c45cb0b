// Makes the card for one item of the feed. A card keeps its size whatever becomes of the item.

import { Failure, call, order } from "../api.js";
import { h } from "../dom.js";
import { draftBox, draftForm, progress, sendDraft } from "./composer.js";
import { badge, button, command, dialog, field, toast } from "./controls.js";
import { choices, promptInput } from "./prompt.js";
import { agentLink, prose, visible, when } from "./text.js";

const CAUSES = {
  permission: ["Permission", "warn"],
  plan: ["Plan", "warn"],
  prompt: ["At a prompt", "warn"],
  held: ["Notice held", "warn"],
  escalation: ["Escalation", "bad"],
  question: ["Question", "accent"],
  answer: ["Answer", "good"],
  note: ["Note", "quiet"],
  braked: ["Loop braked", "warn"],
};

// A press that comes sooner than this after a card has appeared or moved was meant for something else.
const GLANCE_MS = 500;

export class Card {
  /** This says what was done about the item on this page. Nothing that is heard later changes it. */
  #outcome = null;
  /** This says why the item cannot be answered now. */
  #absence = null;
  #isAnswering = false;
  /** The result of an answer from this page was lost, so that may be what settled the item. */
  #isInDoubt = false;
  #isGlancing = false;
  #glance;

  constructor(item, { onSettled, onGrown }) {
    this.item = item;
    this.onSettled = onSettled;
    this.onGrown = onGrown;
    this.isSettled = false;
    const [label, tone] = CAUSES[item.prompt?.kind] ?? CAUSES[item.cause];
    const { body, draft, submit, work, buttons = [] } = this.#parts();
    this.box = draft?.box;
    this.buttons = h("fieldset.buttons", buttons, submit);
    this.status = h("p.status", { role: "status", tabindex: -1 });
    const foot = h("div.foot", this.buttons, this.status);
    this.node = h(
      "article.card",
      { "aria-label": `${label} from ${item.address}`, tabindex: -1 },
      h(
        "header",
        badge(label, tone),
        h("a.address", { href: agentLink(item.address) }, item.address),
        item.since && when(item.since),
      ),
      item.subject && h("h2", h("bdi", item.subject)),
      body,
      draft ? draftForm(draft, submit, work, draft.box, foot) : foot,
    );
    this.hesitate();
  }

  /** Take no press for a moment. */
  hesitate() {
    const set = (isGlancing) => {
      this.#isGlancing = isGlancing;
      this.#draw();
    };
    set(true);
    clearTimeout(this.#glance);
    this.#glance = setTimeout(set, GLANCE_MS, false);
  }

  /** Say why the card cannot be pressed or, with null, that it can. `isSettled` means that it has ended. */
  setAbsence(absence, isSettled) {
    this.#absence = absence;
    this.isSettled = isSettled || Boolean(this.#outcome);
    this.#draw();
  }

  /** Do the work that settles the item, which returns the words for its outcome. */
  async #settle(work) {
    this.#isAnswering = true;
    try {
      this.#outcome = await work();
      this.isSettled = true;
    } catch (error) {
      this.#isInDoubt ||= error.stored === null || error.code === "outcome_unknown";
      throw error;
    } finally {
      this.#isAnswering = false;
      this.#draw();
    }
    this.onSettled();
    setTimeout(() => this.#keepFocus()); // A dialog that gave the answer has to close first.
  }

  /** The button that had the focus is gone, and a keyboard must not be sent back to the top of the page. */
  #keepFocus() {
    const focused = document.activeElement;
    const isLost = focused.matches("body, dialog:not([open]) *") || this.node.contains(focused);
    if (isLost) this.status.focus({ preventScroll: true });
  }

  #draw() {
    if (this.#isAnswering) return; // The feed can lose an item before the answer that settled it is confirmed.
    const absence = this.isSettled && this.#isInDoubt ? "Settled, perhaps by your answer." : this.#absence;
    const status = this.#outcome ?? absence ?? "";
    if (this.status.textContent !== status) this.status.textContent = this.status.title = status;
    this.buttons.disabled = Boolean(status) || this.#isGlancing;
    this.node.dataset.state = this.#outcome
      ? "done"
      : this.isSettled
        ? "settled"
        : status
          ? "unknown"
          : "open";
    for (const input of this.node.querySelectorAll("input")) input.disabled = this.isSettled;
    if (this.box) this.box.readOnly = this.isSettled;
  }

  #parts() {
    const { item } = this;
    if (item.prompt) return this.#promptParts();
    if (item.tree) return this.#messageParts();
    const pause = async () => {
      await order("Pause", { paused: true, address: item.address });
      toast(`Paused ${item.address}. Mail keeps arriving, and does not wake it.`);
    };
    const body = item.text && h("p", visible(item.text));
    if (item.cause === "braked") return { body, buttons: button("Pause the agent", pause) };
    return { body: [body, whereToGo(item)], buttons: elsewhere(item) };
  }

  #promptParts() {
    const { item } = this;
    const { id, prompt } = item;
    const title = h("h2", visible(prompt.tool), " ", h("small", "in ", visible(prompt.folder)));
    if (!prompt.answerable) {
      return { body: [title, promptInput(prompt), whereToGo(item)], buttons: elsewhere(item) };
    }
    const decide = (name, fields, outcome) =>
      this.#settle(() => order(name, { id, ...fields }).then(() => outcome));
    const deny = button("Deny", () =>
      dialog({
        title: `Deny ${item.address}?`,
        body: field(
          "A reason for the agent, if you like",
          h("input", { name: "reason", autocomplete: "off" }),
        ),
        action: "Deny",
        style: "danger",
        work: ({ reason }) => decide("Deny", { reason }, "Denied."),
      }),
    );
    if (prompt.kind === "permission") {
      const approve = button("Approve", () => decide("Approve", {}, "Approved, this once."), {
        style: "primary",
      });
      return { body: [title, promptInput(prompt)], buttons: [deny, approve] };
    }
    const isPlan = prompt.kind === "plan";
    const draft = draftBox(id, isPlan ? "What should change?" : "Your answer");
    const accept = () => decide("AnswerPrompt", { text: "accept" }, "Accepted.");
    const offered = choices(prompt, item.key, draft.set);
    const whole = promptInput(prompt);
    return {
      body: offered
        ? [offered, h("details", h("summary", "All of its input"), title, whole)]
        : [title, whole],
      draft,
      buttons: [deny, isPlan && button("Accept", accept, { style: "primary" })],
      submit: h(isPlan ? "button" : "button.primary", isPlan ? "Revise" : "Answer"),
      work: () => decide("AnswerPrompt", { text: draft.box.value }, "Answered.").then(draft.discard),
    };
  }

  #messageParts() {
    const { item } = this;
    const draft = draftBox(`${item.address} ${item.id}`, `Reply to ${item.mailbox}`);
    const text = h("div.content", prose(item.tree));

    const readWhole = async () => {
      const [{ items }, { content }] = await Promise.all([
        call("ReadFeed", { ids: [item.id] }),
        import("./content.js"),
      ]);
      const whole = items.find((one) => one.address === item.address) ?? items[0];
      text.replaceChildren(content(item, whole));
      if (whole.cut)
        text.append(h("p.muted", `The rest is on ${item.host}:`), command(`ax admin thread ${item.id}`));
      this.onGrown();
    };
    if (item.cut) text.append(button("Read all of it", readWhole));

    const reply = async () => {
      const sent = await sendDraft(draft, { to: item.address, answers: item.id });
      return `Replied: ${progress(sent)}.`;
    };
    const dismiss = async () => {
      const [problem] = await call("ClearFeed", { items: [[item.host, item.id]] });
      if (problem) throw new Failure(problem);
      return "Dismissed.";
    };
    return {
      body: text,
      draft,
      buttons: [
        h("a.button.plain", { href: `#/mail/thread/${item.thread}` }, "Thread"),
        ["answer", "note"].includes(item.cause) && button("Dismiss", () => this.#settle(dismiss)),
      ],
      submit: h("button.primary", "Reply"),
      work: () => this.#settle(reply),
    };
  }
}

const elsewhere = (item) => h("p.muted", `This can be settled only on ${item.host}.`);

function whereToGo({ next, harness, workspace, pane }) {
  if (next) return command(next);
  return h("p.muted", `Go to ${harness} in `, visible(workspace), pane && `, pane ${pane}`, ".");
}
