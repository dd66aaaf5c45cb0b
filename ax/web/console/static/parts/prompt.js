// Shows a prompt whole, so that the person sees all that they would approve.

import { h } from "../dom.js";
import { visible } from "./text.js";

const SIGNS = { "+": "added", "-": "removed" };
const SHORT = 120;
const CODE = /command|content/;

export function promptInput({ fields }) {
  if (!fields) return h("p.muted", "Its input is too large to show here.");
  return h("dl.fields", fields.map(promptField));
}

function promptField({ name, kind, text }) {
  const isShort = kind !== "diff" && text.length <= SHORT && !text.includes("\n") && !CODE.test(name);
  const value = isShort ? h(`dd.${kind}`, visible(text)) : h("dd.lines", lines(text, kind === "diff"));
  return h("div", { class: isShort && "short" }, h("dt", visible(name)), value);
}

/** Each line is numbered or signed, so that a line that wraps cannot pass for two. */
function lines(text, isDiff) {
  return text.split("\n").map((line, place) => {
    const isSigned = isDiff && /^[-+ ]/.test(line);
    const margin = isDiff ? isSigned && line[0] : String(place + 1);
    const attributes = { class: isSigned && SIGNS[line[0]] };
    return h(
      "div",
      attributes,
      h("span.margin", margin),
      h("span", visible(isSigned ? line.slice(1) : line)),
    );
  });
}

/**
 * Return a question's options as choices, or null if its input has another shape.
 *
 * `chosen` is given the reply that the choices amount to, with a line for each question.
 */
export function choices({ questions }, key, chosen) {
  const isText = (value) => typeof value === "string";
  // A reply to several questions is divided at these, so such a label could answer the next question too.
  const divides = (label) => questions.length > 1 && /[;\p{Cc}\p{Zl}\p{Zp}]/u.test(label);
  const isOption = (option) => isText(option?.label) && !divides(option.label);
  const isQuestion = (one) =>
    isText(one?.question) && Array.isArray(one.options) && one.options.every(isOption);
  if (!Array.isArray(questions) || !questions.length || !questions.every(isQuestion)) return null;

  const groups = questions.map(({ question, options, multiSelect, multiple }, number) => {
    const input = { type: multiSelect || multiple ? "checkbox" : "radio", name: `${key} ${number}` };
    const option = ({ label, description }) =>
      h(
        "label.choice",
        h("input", { ...input, value: label }),
        h("span", visible(label), isText(description) && h("small", visible(description))),
      );
    return h("fieldset", h("legend", visible(question)), options.map(option));
  });
  const picked = (group) => Array.from(group.querySelectorAll(":checked"), (input) => input.value).join(", ");
  return h("div.choices", { onchange: () => chosen(groups.map(picked).join("\n")) }, groups);
}
