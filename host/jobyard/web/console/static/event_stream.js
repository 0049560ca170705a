// A browser allows only six connections to a host, so its tabs share one event stream.
// The visible tab that holds the lock listens, and passes the events on.

import { sleep } from "./dom.js";

const TIMEOUT = 8000;
const RETRY_DELAY = 1500;

export const changes = new EventTarget();
const channel = new BroadcastChannel("changes");
const dispatch = (summary) => changes.dispatchEvent(new CustomEvent(summary ? "change" : "lost", { detail: summary }));
channel.onmessage = ({ data }) => dispatch(data);

function broadcast(summary) {
  dispatch(summary);
  channel.postMessage(summary);
}

// Resolves when the stream fails, times out, or is aborted.
function listen(signal) {
  return new Promise((resolve) => {
    const source = new EventSource("/pulse");
    let watchdog = setTimeout(end, TIMEOUT);
    function end() {
      clearTimeout(watchdog);
      signal.removeEventListener("abort", end);
      source.close();
      resolve();
    }
    source.onmessage = ({ data }) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(end, TIMEOUT);
      broadcast(JSON.parse(data));
    };
    source.onerror = end;
    signal.addEventListener("abort", end);
  });
}

async function keepListening(signal) {
  while (!signal.aborted) {
    await listen(signal);
    if (signal.aborted) return;
    broadcast(null);
    await sleep(RETRY_DELAY);
  }
}

let controller = null;

function stop() {
  controller?.abort();
  controller = null;
}

function start() {
  if (document.hidden) return stop();
  if (controller) return;
  const { signal } = (controller = new AbortController());
  // Locks exist only under https, or on this machine.
  if (navigator.locks) navigator.locks.request("changes", { signal }, () => keepListening(signal)).catch(() => {});
  else keepListening(signal);
}

export function startListening() {
  document.addEventListener("visibilitychange", start);
  addEventListener("pageshow", start);
  addEventListener("pagehide", stop);
  start();
}
