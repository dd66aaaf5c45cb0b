// Shows what the daemon's checks for `ax doctor` find.

import { call } from "../api.js";
import { h, redraw } from "../dom.js";
import { badge, button, withCode } from "../parts/controls.js";
import { row, rows, section, tabbed } from "../parts/lists.js";
import { capital, plural } from "../parts/text.js";

const TONES = { fault: "bad", warning: "warn", ok: "good" };
const rank = (check) => Object.keys(TONES).indexOf(check.state);

export function open() {
  const body = h("div.stack", h("p.notice", "Checking…"));
  let isChecked = false;

  async function check(host) {
    const checks = (await call("CheckHealth")).sort((one, other) => rank(one) - rank(other));
    isChecked = true;
    const findings = checks.filter((one) => one.state !== "ok").length;
    redraw(
      body,
      section(
        findings ? `${plural(findings, "finding")} on ${host}` : `Nothing is wrong on ${host}`,
        button("Check again", () => check(host)),
        rows(checks.map(checkRow)),
      ),
      h("p.muted", "At a terminal, ", h("code", "ax doctor"), " also checks how each harness is set up."),
    );
  }

  // A check reads the whole store, so it does not follow the news.
  const load = ({ host }) => isChecked || check(host);
  return { title: "Health", view: [...tabbed("Hosts", "Health"), body], load };
}

function checkRow({ name, state, detail, fix }) {
  return row({
    title: capital(name),
    mark: badge(state, TONES[state]),
    lines: [withCode(detail), fix && ["To mend it: ", withCode(fix)]],
  });
}
