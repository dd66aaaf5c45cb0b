// Makes what every page has: headings, buttons, dialogs, and word of what has happened.

import { Failure } from "../api.js";
import { h } from "../dom.js";

const TOAST_MS = 5000;
const TOASTS = 3;

export function heading(title, ...beside) {
  return h("header.heading", h("h1", { tabindex: -1 }, title), beside);
}

/** The tone is "good", "warn", "bad", "accent" or "quiet". */
export const badge = (text, tone = "quiet") => h(`span.badge.${tone}`, text);

export const command = (text) => h("code.command", text);

/** ax puts a command in backticks when it names one in a sentence. */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));

export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);

/** Name the hosts that have not answered, so that silence is not taken for calm. */
export function unanswered({ errors = [], awaited = [] }) {
  return [
    errors.map((problem) => h("p.notice.warn", problem.message)),
    awaited.length && h("p.notice", `Asking ${awaited.join(", ")}…`),
  ];
}

export function explanation(error) {
  if (!(error instanceof Failure)) reportError(error);
  return [
    h("p", h("strong", error.message)),
    error.hint && h("p", withCode(error.hint)),
    error.next && command(error.next),
  ];
}

/** Say something over the page, so that nothing on it moves. Only good news goes away by itself. */
export function toast(contents, tone = "good") {
  const close = h("button.plain", { "aria-label": "Close this message", onclick: () => shown.remove() }, "×");
  const shown = h(`div.toast.${tone}`, h("div", contents), close);
  const toasts = document.getElementById("toasts");
  toasts.append(shown);
  if (toasts.children.length > TOASTS) toasts.firstChild.remove();
  if (tone === "good") setTimeout(() => shown.remove(), TOAST_MS);
}

/** Do the work of a control, unless it is still busy with an earlier press, and report any failure. */
export async function attempt(control, work, report = (error) => toast(explanation(error), "bad")) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (error.code !== "unauthorized" || control.isConnected) report(error);
  } finally {
    control.ariaBusy = null;
  }
}

/**
 * The style is "primary", "danger" or "plain". A `name` tells a screen reader what it acts on.
 *
 * A button whose label changes needs a `key`, or it loses the focus when it does.
 */
export function button(label, work, { style, name, key = label } = {}) {
  const onclick = (event) => attempt(event.currentTarget, work);
  const attributes = { type: "button", class: style, "aria-label": name, "data-key": key, onclick };
  return h("button", attributes, label);
}

/**
 * Open a dialog. With an `action`, it has a button of that name, which runs `work` with the form's fields.
 *
 * It stays open, with all that was typed, until the work has succeeded.
 */
export function dialog({ title, body, action, style = "primary", work }) {
  const problem = h("div", { role: "alert" });
  const submit = action && h("button", { class: style }, action);
  const leave = h("button", { type: "button", onclick: () => shown.close() }, action ? "Go back" : "Close");
  const form = h("form", { onsubmit }, h("h2", title), body, problem, h("div.buttons", leave, submit));
  const shown = h("dialog", { "aria-label": title, onclose: () => shown.remove() }, form);

  function onsubmit(event) {
    event.preventDefault();
    if (submit) attempt(submit, carryOut, report);
  }

  async function carryOut() {
    problem.replaceChildren();
    await work(Object.fromEntries(new FormData(form)));
    shown.close();
  }

  function report(error) {
    if (shown.open) problem.append(h("div.notice.bad", explanation(error)));
    else toast(explanation(error), "bad");
  }

  document.body.append(shown);
  shown.showModal();
}

export const field = (label, input) => h("label.field", h("span", label), input);
