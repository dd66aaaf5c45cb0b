// Lists the fleet with each host's link and routes, and the hubs. A lost host is revoked here.

import { call, order } from "../api.js";
import { h, redraw } from "../dom.js";
import { refresh } from "../live.js";
import { badge, button, command, dialog, empty, toast, withCode } from "../parts/controls.js";
import { row, rows, section, tabbed } from "../parts/lists.js";
import { facts, plural, when } from "../parts/text.js";

const EVERY = { limit: 1000 };

export function open() {
  const body = h("div.stack");

  async function load(news) {
    const [fleet, hubs, control] = await Promise.all([
      call("ListMembers", { everyone: true, paging: EVERY }),
      call("ListHubs", { paging: EVERY }),
      call("ShowControl"),
    ]);
    const members = new Set(fleet.items.filter((one) => one.state === "member").map((one) => one.id));
    const former = fleet.items.filter((one) => one.state !== "member");
    redraw(
      body,
      fleet.warnings.map((warning) => h("p.notice.warn", warning)),
      rows([ownRow(news, control), ...news.peers.map((peer) => peerRow(peer, members.has(peer.id), news))]),
      !news.peers.length &&
        empty(
          "No other host yet",
          h("p", `To add a machine, run this on ${news.host}:`),
          command("ax fleet invite"),
        ),
      hubs.items.length && section("Hubs", null, rows(hubs.items.map(hubRow))),
      former.length && section("Former members", null, rows(former.map(formerRow))),
    );
  }

  return {
    title: "Hosts",
    view: [...tabbed("Hosts", "Fleet"), body],
    query: () => ({ parts: ["peers"] }),
    load,
  };
}

function ownRow(news, { on, hosts }) {
  return row({
    key: news.host,
    title: news.host,
    mark: [pausedMark(news.host, news), badge("this host", "accent")],
    lines: [
      facts("Serves this page", on ? `obeys ${[news.host, ...hosts].join(", ")}` : "control is off"),
      ...problemsOf(news.host, news),
    ],
    actions: pauseButton(news.host, news),
  });
}

function peerRow(peer, isMember, news) {
  const role = peer.guest ? "Guest" : peer.role === "worker" ? "Worker" : isMember ? "Member" : "Paired";
  const revoke = button("Revoke", () => confirmRevoking(peer), {
    style: "risky",
    name: `Revoke ${peer.alias}`,
  });
  return row({
    key: peer.id,
    title: peer.alias,
    mark: [pausedMark(peer.alias, news), badge(...linkOf(peer))],
    lines: [
      facts(
        role,
        peer.version && `ax ${peer.version}`,
        peer.addresses.join(", "),
        !peer.connected && peer.last_seen && ["last seen ", when(peer.last_seen)],
      ),
      facts(
        peer.routes.length && `Routes: ${peer.routes.join(", ")}`,
        peer.queued && `${plural(peer.queued, "message")} queued`,
      ),
      !peer.connected && peer.last_error,
      ...peer.route_errors,
      ...(peer.connected ? problemsOf(peer.alias, news) : []),
      !isMember && ["It is not in the fleet. To part with it: ", h("code", `ax peer remove ${peer.alias}`)],
    ],
    actions: [!peer.guest && pauseButton(peer.alias, news), isMember && revoke],
  });
}

function linkOf(peer) {
  if (peer.connected) return ["linked", "good"];
  if (peer.on_demand && !peer.queued) return ["linked when needed", "quiet"];
  if (peer.routes.length) return peer.present === false ? ["away", "bad"] : ["by a route", "warn"];
  return [peer.last_seen ? "down" : "never linked", "bad"];
}

const problemsOf = (host, news) => news.errors.filter((one) => one.host === host).map((one) => one.message);

const pausedMark = (host, news) => news.paused.includes(host) && badge("paused", "warn");

function pauseButton(host, news) {
  const paused = !news.paused.includes(host);
  const label = paused ? "Pause" : "Resume";
  async function work() {
    await order("Pause", { paused, host });
    toast(paused ? `Paused every agent on ${host}. Mail keeps arriving.` : `Resumed every agent on ${host}.`);
    refresh();
  }
  return button(label, work, { name: `${label} ${host}`, key: "pause" });
}

function confirmRevoking({ alias, id }) {
  dialog({
    title: `Revoke ${alias}?`,
    body: [
      h(
        "p",
        "Every host of the fleet stops trusting its key, for good. Do this if the machine is lost or stolen.",
      ),
      h("p.muted", "Its key begins with ", h("code", id.slice(0, 12)), "."),
    ],
    action: "Revoke for good",
    style: "danger",
    work: async () => showRevoked(await call("RevokeMembers", { hosts: [id] })),
  });
}

function showRevoked({ revoked, admitted, unconfirmed, beyond_reach }) {
  refresh();
  dialog({
    title: `Revoked ${revoked.join(", ")}`,
    body: [
      h(
        "p",
        unconfirmed.length
          ? `Not confirmed yet by ${unconfirmed.join(", ")}. Each learns it from any member.`
          : "Every member has confirmed it.",
      ),
      admitted.length &&
        h("p", `It admitted ${admitted.join(", ")}. They stay, so revoke any that you do not know.`),
      h("p", h("strong", "This does not reach everything:")),
      h(
        "ul",
        beyond_reach.map((line) => h("li", withCode(line))),
      ),
      h("a.button.primary", { href: "#/hosts/devices" }, "Revoke its browsers"),
    ],
  });
}

function hubRow(hub) {
  return row({
    key: hub.name,
    title: hub.name,
    mark: hub.connected ? badge("connected", "good") : badge("not connected", "bad"),
    lines: [
      hub.peers.length && `Shared with ${hub.peers.join(", ")}`,
      hub.last_error,
      hub.hint,
      ...hub.warnings,
    ],
  });
}

function formerRow({ id, name, state }) {
  return row({
    key: id,
    title: name,
    mark: badge(state, state === "left" ? "quiet" : "bad"),
    lines: [id.slice(0, 12)],
  });
}
