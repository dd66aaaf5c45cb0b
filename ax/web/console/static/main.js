// Opens the page that the address names, and keeps the frame around it up to date.
//
// A page's module exports `open(argument, signal)`, which returns:
//   title          the name of the page
//   view           its nodes
//   query()        the fields of its Watch call, which say what it wants of the overview
//   take(news)     draws an answer of that call
//   load(news)     fetches and draws anything more. It follows the news too, but less often.
//   restMs         the least time between two loads
//   isPolled       says that loads follow each other while the page is in view, with or without news
// Only the first two are required. The signal aborts when the page is left.

import { call, isSignedIn } from "./api.js";
import { h, redraw } from "./dom.js";
import { follow } from "./live.js";
import { button, explanation } from "./parts/controls.js";

const ROUTES = [
  [/^#\/agents\/(.+)/, "agent"],
  [/^#\/agents/, "agents"],
  [/^#\/mail\/thread\/(.+)/, "thread"],
  [/^#\/mail\/graph/, "graph"],
  [/^#\/mail\/queues\/?(.*)/, "queues"],
  [/^#\/mail\/?(outbox)?/, "mail"],
  [/^#\/hosts\/devices/, "devices"],
  [/^#\/hosts\/health/, "health"],
  [/^#\/hosts\/audit/, "audit"],
  [/^#\/hosts/, "hosts"],
  [/^(?:#\/needs\/(.+))?/, "needs"],
];
const LOAD_REST_MS = 1500;

const main = document.querySelector("main");
const navigation = document.getElementById("navigation");
let visit = new AbortController();
let laterStyles;

async function navigate() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const link = takeLink();
  main.removeAttribute("data-ready");
  // A device that is signed in needs no link. If it has been revoked, this call finds that out.
  if (link && isSignedIn()) await call("Identify").catch(() => {});
  if (!isSignedIn()) return signInPage({ link });

  const [pattern, name] = ROUTES.find(([one]) => one.test(location.hash));
  const module = await pageModule(name, signal);
  if (signal.aborted || !module) return;
  const page = module.open(decoded(location.hash.match(pattern)[1]), signal);
  show(page, name === "needs" ? "#/needs" : location.hash);
  keepLive(page, signal);
}

/** Return the secret of a sign-in link, and take it out of the address bar and the history. */
function takeLink() {
  const secret = location.hash.match(/^#login=(.+)/)?.[1];
  if (secret) history.replaceState(null, "", "#/needs");
  return secret;
}

function decoded(text) {
  try {
    return text && decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function pageModule(name, signal) {
  if (name !== "needs") laterStyles ??= Promise.all(["lists", "conversation"].map(addStyles));
  try {
    return (await Promise.all([import(`./pages/${name}.js`), laterStyles]))[0];
  } catch {
    if (!signal.aborted) offerReload(signal);
    return null;
  }
}

/** A browser remembers that a module failed to load, so only a new document can try again. */
function offerReload(signal) {
  const reload = () => location.reload();
  main.replaceChildren(h("div.empty", h("h1", "This page has not loaded"), button("Reload", reload)));
  let wasLost = false;
  function trouble(error) {
    wasLost = true;
    showConnection(error);
  }
  if (isSignedIn()) follow({ signal, query: () => ({}), take: () => wasLost && reload(), trouble });
}

function addStyles(name) {
  return new Promise((onload, onerror) => {
    document.head.append(
      h("link", { rel: "stylesheet", href: `static/styles/${name}.css`, onload, onerror }),
    );
  });
}

async function signInPage(state) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  main.replaceChildren();
  showConnection(null);
  const module = await pageModule("sign-in", signal);
  if (signal.aborted || !module) return;
  document.getElementById("toasts").replaceChildren();
  show(module.open(state, navigate), null);
  main.toggleAttribute("data-ready", true);
}

function show(page, place) {
  const isFirst = !main.querySelector("h1");
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  navigation.hidden = !place;
  for (const link of navigation.querySelectorAll("a")) {
    link.ariaCurrent = place?.startsWith(link.hash) ? "page" : null;
  }
  main.replaceChildren(...page.view);
  showTitle(page, place && document.getElementById("count").textContent);
  scrollTo(0, 0);
  if (!isFirst) main.querySelector("h1").focus({ preventScroll: true });
}

function showTitle(page, count) {
  document.title = `${count ? `(${count}) ` : ""}${page.title} · ax`;
}

function showConnection(error) {
  const cause = error?.code === "no_connection" ? "The connection is lost." : error?.message;
  redraw(document.getElementById("connection"), error && h("p", h("strong", cause), " Trying again…"));
}

function keepLive(page, signal) {
  const problem = h("div");
  main.append(problem);
  let unloaded = null;
  let isLoading = false;

  async function load(news) {
    unloaded = news;
    if (isLoading) return;
    isLoading = true;
    while (unloaded && !signal.aborted) {
      const latest = unloaded;
      unloaded = page.isPolled && !document.hidden ? latest : null;
      try {
        await page.load?.(latest);
        redraw(problem);
      } catch (error) {
        redraw(problem, h("div.notice.bad", explanation(error)));
      }
      if (!signal.aborted) main.toggleAttribute("data-ready", true);
      await new Promise((resolve) => setTimeout(resolve, page.restMs ?? LOAD_REST_MS));
    }
    isLoading = false;
  }

  follow({
    signal,
    query: () => page.query?.() ?? {},
    take(news) {
      showConnection(null);
      document.getElementById("host").textContent = `on ${news.host}`;
      document.getElementById("count").textContent = news.count || "";
      showTitle(page, news.count);
      page.take?.(news);
      if (!document.hidden || !main.hasAttribute("data-ready")) load(news);
    },
    trouble: showConnection,
  });
}

addEventListener("hashchange", () => navigate());
addEventListener("signedout", (event) => signInPage({ why: event.detail }));
// Another tab may have signed in or out.
addEventListener("storage", () => isSignedIn() === navigation.hidden && navigate());
navigate();
