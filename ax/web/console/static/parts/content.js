// Shows all that a message holds: its text, data, references and attachments.

import { call } from "../api.js";
import { h } from "../dom.js";
import { button } from "./controls.js";
import { prose, visible } from "./text.js";

const KEEP_DOWNLOAD_MS = 60_000;

/** `host` keeps the message. */
export function content({ id, host }, { tree, data, refs, attachments }) {
  return h(
    "div.content",
    prose(tree),
    data && h("details", h("summary", "Data"), h("pre", visible(data))),
    refs.map((path) => h("p.muted", "On the sender's host: ", h("code", visible(path)))),
    attachments.map((file, number) =>
      h(
        "div.attachment",
        h("span", visible(file.name), h("small", size(file.size))),
        button("Download", () => download({ id, number, host }, file.name), { name: `Download ${file.name}` }),
      ),
    ),
  );
}

async function download(which, name) {
  const bytes = await call("ReadFile", which);
  // With any other type, a browser could open the file as a page of this site.
  const file = new Blob([bytes], { type: "application/octet-stream" });
  const href = URL.createObjectURL(file);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_DOWNLOAD_MS);
}

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1024 ** 2 ? `${Math.round(bytes / 1024)} KiB` : `${(bytes / 1024 ** 2).toFixed(1)} MiB`;
}
