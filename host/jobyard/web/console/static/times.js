// Puts each <time> in the viewer's zone, and keeps the relative ones current.

import { isSelected } from "./dom.js";

const format = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
const CLOCK = { hour: "2-digit", minute: "2-digit" };
const MOMENT = { month: "short", day: "numeric", ...CLOCK, second: "2-digit", timeZoneName: "short" };
const clock = format(CLOCK);
const day = format({ weekday: "short", ...CLOCK });
const moment = format(MOMENT);
const full = format({ weekday: "short", year: "numeric", ...MOMENT });

// The host's clock decides what "now" is: the viewer's may be wrong.
let skew = 0;
const now = () => Date.now() + skew;

export function setClock(page) {
  const difference = Number(page.querySelector("main").dataset.now) - Date.now();
  skew = Math.abs(difference) > 3000 ? difference : 0;
}

function length(milliseconds) {
  const seconds = Math.round(Math.abs(milliseconds) / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (seconds < 60) return `${seconds} s`;
  if (minutes < 60) return `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

function ago(date) {
  const ahead = date - now();
  if (Math.abs(ahead) < 500) return "now";
  return ahead > 0 ? `in ${length(ahead)}` : `${length(ahead)} ago`;
}

const STYLES = {
  ago,
  elapsed: (date) => length(now() - date),
  clock: clock.format,
  day: day.format,
  full: full.format,
  moment: (date) => (date.getFullYear() === new Date(now()).getFullYear() ? moment : full).format(date),
};

export const timeOfDay = (date) => moment.format(date);

export function localise(root, selector = "time") {
  for (const time of root.querySelectorAll(selector)) {
    const date = new Date(time.dateTime);
    const text = STYLES[time.dataset.as](date);
    if (time.textContent !== text && !isSelected(time)) time.textContent = text;
    time.title ||= full.format(date);
  }
}

setClock(document);
localise(document);
document.getElementById("zone").textContent = full.resolvedOptions().timeZone;
setInterval(() => document.hidden || localise(document, '[data-as="ago"], [data-as="elapsed"]'), 1000);
