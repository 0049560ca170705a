// The next times of a schedule as it is typed, and a way to build one without knowing cron.

import { create, debounce, parse } from "./dom.js";
import { localise } from "./times.js";

const preview = document.getElementById("preview");
const builder = document.querySelector(".builder");
const [schedule, timezone] = ["schedule", "timezone"].map((name) => document.querySelector(`.form [name="${name}"]`));
const part = (name) => builder.querySelector(`[data-part="${name}"]`).value;
let lastRequest = 0;

async function showPreview() {
  const number = ++lastRequest;
  const body = new URLSearchParams({ schedule: schedule.value, timezone: timezone.value });
  const reply = await fetch("/schedules/preview", { method: "POST", body }).catch(() => null);
  const text = reply?.ok ? await reply.text() : "No preview is available.";
  if (number !== lastRequest) return;
  const fresh = parse(text).body;
  localise(fresh);
  preview.replaceChildren(...fresh.childNodes);
}

function buildSchedule() {
  if (part("repeat") === "every") return `@every ${part("every")}`;
  if (part("repeat") === "monthly") return `{ at = "${part("at")}", dates = [${part("date")}] }`;
  const days = [...builder.querySelectorAll(".days :checked")].map((box) => `"${box.value}"`);
  return days.length === 7 ? `{ at = "${part("at")}" }` : `{ at = "${part("at")}", days = [${days.join(", ")}] }`;
}

if (preview) {
  const showSoon = debounce(showPreview, 250);
  for (const control of [schedule, timezone]) control.addEventListener("input", showSoon);
  const zones = create("datalist", { id: "zones" });
  zones.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone)));
  timezone.after(zones);
  timezone.setAttribute("list", zones.id);
  showPreview();
}

builder?.addEventListener("change", () => {
  for (const choice of builder.querySelectorAll("[data-for]")) {
    choice.hidden = !choice.dataset.for.includes(part("repeat"));
  }
});

builder?.querySelector("button").addEventListener("click", () => {
  schedule.value = `${schedule.value.trim()}\n${buildSchedule()}`.trim();
  showPreview();
});
