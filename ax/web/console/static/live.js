// Keeps the open page up to date by a long poll, which goes on by itself after a lost connection.

import { call } from "./api.js";

const SILENCE_MS = 30_000; // The server answers within 20 s, even if nothing has changed.
const RETRY_MS = [250, 1000, 2000, 4000];
const HIDDEN_MS = 10_000;

let attempt = new AbortController();

/** End the present poll or pause, and ask again at once. */
export const refresh = () => attempt.abort("refresh");

for (const event of ["online", "offline", "unreachable"]) addEventListener(event, refresh);
document.addEventListener("visibilitychange", refresh);

/** Until `signal` aborts, pass each answer to `take` and each failure to `trouble`. */
export async function follow({ query, take, trouble, signal }) {
  signal.addEventListener("abort", refresh);
  let version = null;
  let failures = 0;
  while (!signal.aborted) {
    const own = (attempt = new AbortController());
    const watchdog = setTimeout(() => own.abort("silence"), SILENCE_MS);
    const news = await call("Watch", { ...query(), version }, { signal: own.signal }).catch((error) => error);
    clearTimeout(watchdog);
    version = null; // Versions begin again with each daemon, so one is trusted only straight after its answer.
    if (signal.aborted || own.signal.reason === "refresh") continue;
    if (news instanceof Error) {
      trouble(news);
      await pause(RETRY_MS[failures++] ?? RETRY_MS.at(-1));
      continue;
    }
    failures = 0;
    take(news);
    // A browser has six connections for all the tabs of a site, so a hidden one must not hold any.
    if (document.hidden) await pause(HIDDEN_MS);
    else version = news.version;
  }
}

function pause(milliseconds) {
  attempt = new AbortController();
  return new Promise((resolve) => {
    setTimeout(resolve, milliseconds);
    attempt.signal.addEventListener("abort", resolve);
  });
}
