// Keeps each [data-live] region up to date, and says so when it cannot.

import { morph } from "./morph.js";
import { banner } from "./notices.js";
import { pulse, startPulse } from "./pulse.js";
import { localise, setClock, timeOfDay } from "./times.js";

const SHORTEST_REST = 800;
const LONGEST_REST = 10_000;
const REST_PER_WORK = 10; // so that a tab takes at most a tenth of the host's time
const OLDEST = 30_000;
const SILENCE = 10_000;
const PATIENCE = 2500; // a stream that comes straight back is not worth a banner

const { watch } = document.querySelector("main").dataset;
const connection = document.getElementById("connection");

let heardAt = Date.now();
let freshAt = Date.now();
let restUntil = 0;
let isDue = false;
let isLost = false;
let trouble = null; // why the page itself cannot be had
let fetching = null;
let isPressed = false; // what moves between press and release would take the click

async function load() {
  const began = Date.now();
  try {
    const reply = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(20_000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.ok) show(page);
    else if (reply.type === "opaqueredirect") trouble = "You have been signed out.";
    else trouble = page.getElementById("problem")?.textContent ?? "The host does not answer.";
  } catch {
    trouble = "The host does not answer.";
  }
  isDue ||= trouble !== null;
  const rest = Math.max(trouble ? 2000 : SHORTEST_REST, (Date.now() - began) * REST_PER_WORK);
  restUntil = Date.now() + Math.min(rest, LONGEST_REST);
}

function show(page) {
  setClock(page);
  localise(page);
  document.title = page.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
  }
  freshAt = Date.now();
  trouble = null;
  document.dispatchEvent(new Event("refreshed"));
}

export async function refresh() {
  while (fetching) await fetching;
  isDue = false;
  fetching = load().finally(() => (fetching = null));
  await fetching;
  report();
}

function report() {
  if (watch === undefined) return;
  const silence = Date.now() - heardAt;
  const reason = trouble ?? (silence > (isLost ? PATIENCE : SILENCE) ? "The connection is lost." : "");
  if (reason === (connection.dataset.reason ?? "")) return;
  connection.dataset.reason = reason;
  document.body.classList.toggle("stale", reason !== "");
  connection.replaceChildren();
  if (!reason) return;
  const since = timeOfDay(new Date(freshAt));
  const note = banner("warn", `This page is stale: it shows ${since}. ${reason}`);
  if (reason.includes("signed out")) {
    note.append(Object.assign(document.createElement("a"), { className: "button small", href: "", text: "Sign in" }));
  }
  connection.append(note);
}

function step() {
  if (document.hidden) return;
  report();
  const isWanted = isDue || isLost || Date.now() - freshAt > OLDEST;
  if (isWanted && !fetching && !isPressed && Date.now() >= restUntil) refresh();
}

if (watch !== undefined) {
  pulse.addEventListener("beat", ({ detail: { everything, jobs } }) => {
    heardAt = Date.now();
    isLost = false;
    isDue ||= everything || (watch === "*" ? jobs.length > 0 : jobs.includes(watch));
    step();
  });
  pulse.addEventListener("lost", () => (isLost = true));
  document.addEventListener("visibilitychange", () => {
    heardAt = Date.now();
    isDue = true;
  });
  addEventListener("pointerdown", ({ button }) => (isPressed = button === 0));
  for (const end of ["pointerup", "pointercancel", "pointerout", "blur"]) addEventListener(end, () => (isPressed = false));
  // What was selected has been left as it was, and must catch up.
  let hadSelection = false;
  document.addEventListener("selectionchange", () => {
    isDue ||= hadSelection && getSelection().isCollapsed;
    hadSelection = !getSelection().isCollapsed;
  });
  setInterval(step, 250);
  startPulse();
}
