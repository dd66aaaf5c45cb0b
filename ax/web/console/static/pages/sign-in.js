// Exchanges a sign-in link for this device's own secret.
//
// That takes a press, because some chat apps run a page's scripts to draw its preview.

import { Failure, signIn } from "../api.js";
import { h, redraw } from "../dom.js";
import { attempt, command, explanation, field } from "../parts/controls.js";

// The first match counts, since each browser also names those that it descends from.
const BROWSERS = { Edge: /Edg/, Firefox: /Firefox|FxiOS/, Chrome: /Chrome|CriOS/, Safari: /Safari/ };
const SYSTEMS = {
  iPhone: /iPhone/,
  iPad: /iPad/,
  Android: /Android/,
  Mac: /Mac/,
  Windows: /Win/,
  Linux: /Linux/,
};

function deviceName() {
  const find = (names) => Object.keys(names).find((name) => names[name].test(navigator.userAgent));
  return [find(BROWSERS) ?? "Browser", find(SYSTEMS)].filter(Boolean).join(" on ");
}

export function open({ link, why }, signedIn) {
  const problem = h("div", { role: "alert" }, why && h("p.notice.warn", why));
  const pasted = h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false" });
  const name = h("input", { value: deviceName(), maxlength: 64, required: true, autocomplete: "off" });
  const submit = h("button.primary", "Sign in");
  const howTo = h(
    "div.stack",
    { hidden: Boolean(link) },
    h("p", "Make a link on the machine that serves this page:"),
    command("ax web login"),
    h("p.muted", "A device that is signed in can make one too, under Hosts and then Devices."),
    field("Open the link, or paste it here", pasted),
  );

  async function exchange() {
    const secret = link ?? pasted.value.match(/#login=([\w-]+)/)?.[1];
    if (!secret)
      throw new Failure({ message: "That is not a sign-in link.", hint: "One has #login= in it." });
    await signIn(secret, name.value);
    signedIn();
  }

  function report(error) {
    if (["unauthorized", "forbidden"].includes(error.code)) {
      error = new Failure({ message: "That link has been used, or is more than ten minutes old." });
      link = null;
      howTo.hidden = false;
    }
    redraw(problem, h("div.notice.bad", explanation(error)));
  }

  function onsubmit(event) {
    event.preventDefault();
    attempt(submit, exchange, report);
  }

  const form = h(
    "form.sign-in",
    { onsubmit },
    h("img", { src: "static/icons/icon.svg", alt: "", width: 56, height: 56 }),
    h("h1", { tabindex: -1 }, "Sign in to ax"),
    h("p.muted", "A device that is signed in can read your agents' mail, and approve what they ask to run."),
    problem,
    howTo,
    field("Name of this device", name),
    submit,
  );
  return { title: "Sign in", view: [form] };
}
