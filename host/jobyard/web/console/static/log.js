// Shows the end of a run's log, and follows it. Text goes in by blocks, a few at a time.

import { pulse } from "./pulse.js";

const TAIL = 256 * 1024;
const BLOCK = 16 * 1024;
const BLOCKS_AT_ONCE = 16;
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;

const log = document.getElementById("log");
const whole = document.getElementById("whole-log");
let position = -TAIL;
let decoder = new TextDecoder();
let reading = null;
let hasJumped = false;

const isAtEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < 40;

// A block ends with a line, unless one line is longer than several blocks.
function openBlock() {
  const last = log.lastElementChild?.firstChild;
  if (last && (last.length < BLOCK || (!last.data.endsWith("\n") && last.length < 4 * BLOCK))) return last;
  return log.appendChild(document.createElement("div")).appendChild(new Text());
}

async function append(text, follows) {
  for (let start = 0, count = 1; start < text.length; count++) {
    const lineEnd = text.slice(start, start + BLOCK).lastIndexOf("\n") + 1;
    const end = start + (text.length - start > BLOCK && lineEnd ? lineEnd : BLOCK);
    const block = openBlock();
    block.appendData(text.slice(start, end));
    const lines = Math.max(block.data.split("\n").length, block.length / 150);
    block.parentElement.style.containIntrinsicBlockSize = `auto ${Math.ceil(lines * 1.55)}em`;
    start = end;
    if (count % BLOCKS_AT_ONCE === 0) await new Promise((resolve) => setTimeout(resolve));
  }
  if (follows) log.scrollTop = log.scrollHeight;
}

async function readMore() {
  const reply = await fetch(`${log.dataset.source}?start=${position}`, { redirect: "manual" });
  if (!reply.ok) return;
  const bytes = await reply.arrayBuffer();
  const end = Number(reply.headers.get("Log-End"));
  const finished = reply.headers.get("Log-Finished") === "true";
  let text = decoder.decode(bytes, { stream: !finished });
  if (position < 0 && end > bytes.byteLength) {
    whole.hidden = false;
    text = `…\n${text.slice(text.slice(0, BLOCK).indexOf("\n") + 1)}`;
  }
  position = end;
  await append(text.replace(COLOURS, ""), !hasJumped && isAtEnd() && getSelection().isCollapsed);
  hasJumped = false;
  log.toggleAttribute("data-finished", finished);
}

function read() {
  if (log.hasAttribute("data-finished")) return;
  // A failure needs no word here: the page says that it is stale, and the next beat tries again.
  reading ??= readMore().catch(() => {}).finally(() => (reading = null));
}

async function showWhole() {
  while (reading) await reading;
  whole.hidden = hasJumped = true;
  position = 0;
  decoder = new TextDecoder();
  log.replaceChildren();
  log.removeAttribute("data-finished");
  log.focus();
  read();
}

if (log) {
  whole.addEventListener("click", showWhole);
  pulse.addEventListener("beat", () => document.hidden || read());
  read();
}
