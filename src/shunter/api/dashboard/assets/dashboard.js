// Shows the view that the address names, and keeps it fresh. The service escapes all text.

const PASS = "shunter-pass";
const VIEWS = ["queue", "nodes", "teams", "links", "history", "job"];
// The first pauses are short, since a view's forecasts are ready soon after it asks for them.
const PAUSES_MS = [1000, 2000, 5000];
const PATIENCE_MS = 10000;

const $ = (selector) => document.querySelector(selector);
const main = $("main");
const asHtml = window.trustedTypes?.createPolicy("view", { createHTML: (text) => text });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

let timer;
let turn = 0;
let refreshes = 0;
let shownAddress = null;
// How far down the reader was in each view, for the way back to it.
const places = new Map();
history.scrollRestoration = "manual";

async function ask(method, path, secret) {
  const headers = { Authorization: `Bearer ${secret}` };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  try {
    const answer = await fetch(`dashboard/${path}`, { method, headers, signal });
    const text = answer.ok ? await answer.text() : (await answer.json()).message;
    return { status: answer.status, text };
  } catch {
    return { status: 0, text: "The service does not answer" };
  }
}

function warn(text) {
  $("#trouble").hidden = !text;
  if ($("#trouble").textContent !== text) $("#trouble").textContent = text;
  main.classList.toggle("stale", Boolean(text));
}

function clear() {
  main.replaceChildren();
  shownAddress = null;
  document.title = "Shunter";
  $("#updated").textContent = "";
}

function show(html, address) {
  const draft = document.createElement("template");
  draft.innerHTML = asHtml?.createHTML(html) ?? html;
  for (const time of draft.content.querySelectorAll("time")) {
    time.textContent = calendar.format(1000 * time.dataset.s);
  }
  if (address === shownAddress) {
    replaceLive(draft.content.querySelector("#live"));
  } else {
    places.set(shownAddress, scrollY);
    main.replaceChildren(draft.content);
    $("#log")?.scrollTo(0, $("#log").scrollHeight);
    scrollTo(0, places.get(address) ?? 0);
  }
  shownAddress = address;
  document.title = `${$("main h1").textContent} · Shunter`;
  $("#updated").textContent = `As of ${clock.format()}`;
}

// Keeps the reader's place in the log, and the keyboard's on its link.
function replaceLive(fresh) {
  const [live, log, focused] = [$("#live"), $("#log"), document.activeElement];
  const isReading = log && log.scrollHeight - log.scrollTop - log.clientHeight > 4;
  const top = isReading ? log.scrollTop : null;
  const hadFocus = live.contains(focused);
  // Only the log's end is sent, so its text would slide away under a reader who has scrolled up.
  if (isReading) fresh.querySelector("pre#log")?.replaceChildren(log.textContent);
  live.replaceWith(fresh);
  $("#log")?.scrollTo(0, top ?? $("#log").scrollHeight);
  if (hadFocus) {
    const twin = [...fresh.querySelectorAll("a, pre")].find((each) => each.href === focused.href);
    twin?.focus({ preventScroll: true });
  }
}

function isSelecting() {
  return !getSelection().isCollapsed && $("#live")?.contains(getSelection().anchorNode);
}

function signOut(why) {
  localStorage.removeItem(PASS);
  refresh();
  warn(why);
}

async function refresh() {
  clearTimeout(timer);
  const [ownTurn, pass, began] = [++turn, localStorage.getItem(PASS), performance.now()];
  $("#sign-in").hidden = Boolean(pass);
  $("#sign-out").hidden = !pass;
  if (!pass) return clear();
  if (document.hidden && shownAddress) return;
  const [view, query = ""] = location.hash.slice(1).split("?");
  const address = `${VIEWS.includes(view) ? view : "queue"}?${query}`;
  const { status, text } = await ask("GET", address, pass);
  if (ownTurn !== turn) return;
  if (status === 401) return signOut("Your sign-in has ended, or its token was revoked.");
  if (status >= 400 && status < 500) {
    clear();
    main.append(Object.assign(document.createElement("a"), { href: "#", text: "To the queue" }));
    return warn(text);
  }
  // A busy service is asked less often.
  const pause = PAUSES_MS[Math.min(refreshes++, PAUSES_MS.length - 1)];
  timer = setTimeout(refresh, Math.max(pause, 3 * (performance.now() - began)));
  if (status !== 200) {
    return warn(`${text}. ${shownAddress ? "What is shown is out of date. " : ""}Trying again…`);
  }
  warn("");
  if (address !== shownAddress || !isSelecting()) show(text, address);
}

function restart() {
  refreshes = 0;
  refresh();
}

$("#sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  const token = $("#token").value.trim();
  $("#token").value = "";
  const { status, text } = await ask("POST", "pass", token);
  if (status !== 200) return warn(status === 401 ? "That is not a valid token." : text);
  localStorage.setItem(PASS, text);
  restart();
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  const [view, query] = event.target.dataset.address.split("?");
  const wanted = new URLSearchParams(query);
  wanted.set("find", event.target.querySelector("input").value.trim());
  location.hash = `${view}?${wanted}`;
});

$("#sign-out").addEventListener("click", () => signOut(""));
$("#in-the-clear").hidden = isSecureContext;
addEventListener("hashchange", restart);
// Another tab has signed in or out.
addEventListener("storage", () => {
  clear();
  restart();
});
document.addEventListener("visibilitychange", restart);
restart();
