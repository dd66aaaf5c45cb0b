// Shows the merged audit logs of all hosts.

import { call } from "../api.js";
import { h, redraw } from "../dom.js";
import { badge, button, empty, unanswered } from "../parts/controls.js";
import { paged, row, rows, tabbed } from "../parts/lists.js";
import { capital, facts, visible, when } from "../parts/text.js";

const ENTRIES = 50;

export function open() {
  const body = h("div.stack");
  let pages = 1;

  async function load() {
    const asked = pages;
    const log = await paged(pages, ENTRIES, (paging) => call("Audit", { all_hosts: true, paging }));
    if (asked !== pages) return;
    const older = () => {
      pages += 1;
      return load();
    };
    redraw(
      body,
      unanswered(log),
      rows(log.items.map(entryRow)) ||
        empty("Nothing is in the audit log", h("p", "Each approval, pause and revocation is recorded here.")),
      log.has_more && button("Show older entries", older),
    );
  }

  return { title: "Audit log", view: [...tabbed("Hosts", "Audit"), body], load };
}

function entryRow({ at, host, by, caller, action, target, result }) {
  return row({
    title: [capital(action), target && [" ", h("span.object", visible(target))]],
    mark: resultBadge(result),
    lines: [facts(when(at), `on ${host}`, ["by ", visible(caller === "person" ? by : `${by} (${caller})`)])],
  });
}

function resultBadge(result) {
  if (result === "done") return badge("done", "good");
  if (result === "unknown") return badge("result unknown", "warn");
  return badge(`${result.endsWith("_failed") ? "failed" : "refused"}: ${result}`, "bad");
}
