// Calls the server. The device's secret goes in a header, since a cookie would reach every port of the host.

const SECRET = "ax.secret";
const PATIENCE_MS = 150_000;

/** This is an error of ax's: it has a `code`, and may have a `hint`, a `next` command and `stored`. */
export class Failure extends Error {
  constructor(fields) {
    super(fields.message);
    Object.assign(this, fields);
  }
}

export const isSignedIn = () => localStorage.getItem(SECRET) !== null;

export async function signIn(link, name) {
  const device = await call("SignIn", { name }, { secret: link });
  localStorage.setItem(SECRET, device.secret);
}

export function forgetSecret(why) {
  localStorage.removeItem(SECRET);
  dispatchEvent(new CustomEvent("signedout", { detail: why }));
}

/** Return the data of a call, or a Blob if that is a file. Throw a Failure otherwise. */
export async function call(
  name,
  fields = {},
  { secret = localStorage.getItem(SECRET), signal, headers } = {},
) {
  let answer;
  try {
    const response = await fetch(`console/${name}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${secret}`, "Content-Type": "application/json", ...headers },
      body: JSON.stringify(fields),
      signal: signal ?? AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.headers.has("Content-Disposition")) return await response.blob();
    answer = await response.json();
  } catch {
    // A proxy's own error page ends here too.
  }
  if (answer?.ok) return answer.data;
  if (!answer?.error?.code) {
    // The long poll, which brings its own signal, may be hanging on the same dead connection.
    if (!signal) dispatchEvent(new Event("unreachable"));
    throw new Failure({ code: "no_connection", message: "There is no connection to ax.", stored: null });
  }
  if (answer.error.code === "unauthorized" && secret && secret === localStorage.getItem(SECRET)) {
    forgetSecret("This device was revoked, or was not used for 30 days.");
  }
  throw new Failure(answer.error);
}

/** Make a call that is never repeated, and say so if its outcome is hidden. */
export async function order(name, fields) {
  try {
    return await call(name, fields, { headers: { "Ax-Order": newId("o") } });
  } catch (error) {
    if (error.stored === null && !error.id && error.code !== "outcome_unknown") {
      error.hint = "It is not known whether this was done. Look before you try again.";
    }
    throw error;
  }
}

export function newId(prefix) {
  const random = crypto.getRandomValues(new Uint8Array(20));
  return `${prefix}_${Array.from(random, (byte) => "abcdefghijklmnopqrstuvwxyz234567"[byte % 32]).join("")}`;
}
