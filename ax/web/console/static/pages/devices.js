// Lists the signed-in devices and the tokens of this host, revokes them, and signs another device in.

import { call, forgetSecret } from "../api.js";
import { h, redraw } from "../dom.js";
import { discardAllDrafts } from "../parts/composer.js";
import { badge, button, dialog, field, toast } from "../parts/controls.js";
import { row, rows, section, tabbed } from "../parts/lists.js";
import { facts, visible, when } from "../parts/text.js";

const KINDS = {
  mailbox: "Acts as this mailbox",
  sender: "Only sends as this mailbox",
  metrics: "Reads metrics",
  join: "Lets a host join",
};

export function open() {
  const body = h("div.stack");

  async function load() {
    const [self, { items }] = await Promise.all([
      call("Identify"),
      call("ListTokens", { paging: { limit: 1000 } }),
    ]);
    const valid = items.filter((token) => token.state === "valid");
    const devices = valid.filter((token) => token.kind === "device");
    const tokens = valid.filter((token) => token.kind in KINDS);

    const tokenRow = (token) => {
      const name = token.name || token.id;
      const issuer = items.find((one) => one.id === token.issuer);
      const isSelf = token.id === self.id;
      return row({
        key: token.id,
        title: visible(name),
        mark: isSelf && badge("this device", "accent"),
        lines: [
          facts(
            KINDS[token.kind],
            token.used_at && ["Used ", when(token.used_at)],
            token.expires_at && ["expires ", when(token.expires_at)],
          ),
          facts(
            h("code", token.id),
            ["made ", when(token.created_at)],
            issuer && ["by ", visible(issuer.name), issuer.state === "revoked" && ", which is revoked"],
          ),
        ],
        actions: isSelf
          ? button("Sign out", () => confirmSigningOut(token.id))
          : button("Revoke", () => confirmRevoking(token.id, name, load), {
              style: "risky",
              name: `Revoke ${name}`,
            }),
      });
    };
    redraw(
      body,
      section(
        "Signed in",
        button("Add a device", showLink, { style: "primary" }),
        rows(devices.map(tokenRow)),
      ),
      tokens.length && section("Tokens", null, rows(tokens.map(tokenRow))),
      h("p.muted", `These get in at ${self.host}. Each host that runs ax web has a list of its own.`),
    );
  }

  return { title: "Devices", view: [...tabbed("Hosts", "Devices"), body], load };
}

async function showLink() {
  const { url, picture } = await call("MakeLink");
  const isLocal = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(new URL(url).hostname);
  dialog({
    title: "Sign in another device",
    body: [
      isLocal
        ? h(
            "p.notice",
            "Only a browser on this machine can open it. For a phone, put ax web behind HTTPS and give it --url.",
          )
        : h("img.qr", { src: picture, alt: "The link as a QR code", width: 232, height: 232 }),
      field(
        isLocal ? "The link" : "Scan the code, or open this link",
        h("input", { value: url, readonly: true, onfocus: selectAll }),
      ),
      h("p.muted", "It works once, for ten minutes. Whoever opens it can approve your agents' prompts."),
    ],
  });
}

const selectAll = (event) => event.target.select();

function confirmRevoking(id, name, reload) {
  dialog({
    title: `Revoke ${name}?`,
    body: h(
      "p",
      "It stops working at once, and its open connections end. Devices that it has signed in stay.",
    ),
    action: "Revoke",
    style: "danger",
    async work() {
      await call("RevokeToken", { id });
      toast(`Revoked ${name}.`);
      await reload();
    },
  });
}

function confirmSigningOut(id) {
  dialog({
    title: "Sign this device out?",
    body: h("p", "It takes a new link to sign in again. Replies that you have not sent are dropped."),
    action: "Sign out",
    style: "danger",
    async work() {
      // A device's calls end when it is revoked, and this one may be among them.
      await call("RevokeToken", { id }).catch((error) => {
        if (error.code !== "unauthorized") throw error;
      });
      discardAllDrafts();
      forgetSecret("You have signed out.");
    },
  });
}
