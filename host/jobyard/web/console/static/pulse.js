// One stream of beats for all the tabs of a browser, which allows only six connections to a host.
// Of the tabs in sight, the one that holds the lock listens, and tells the others.

const SILENCE = 8000;
const RETRY = 1500;

export const pulse = new EventTarget();
const others = new BroadcastChannel("pulse");
const hear = (beat) => pulse.dispatchEvent(new CustomEvent(beat ? "beat" : "lost", { detail: beat }));
others.onmessage = ({ data }) => hear(data);

function tell(beat) {
  hear(beat);
  others.postMessage(beat);
}

// Resolves when the stream breaks, falls silent, or is no longer wanted.
function listen(signal) {
  return new Promise((resolve) => {
    const source = new EventSource("/pulse");
    let watchdog = setTimeout(end, SILENCE);
    function end() {
      clearTimeout(watchdog);
      signal.removeEventListener("abort", end);
      source.close();
      resolve();
    }
    source.onmessage = ({ data }) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(end, SILENCE);
      tell(JSON.parse(data));
    };
    source.onerror = end;
    signal.addEventListener("abort", end);
  });
}

async function lead(signal) {
  while (!signal.aborted) {
    await listen(signal);
    if (signal.aborted) return;
    tell(null);
    await new Promise((resolve) => setTimeout(resolve, RETRY));
  }
}

let turn = null;

function leave() {
  turn?.abort();
  turn = null;
}

function join() {
  if (document.hidden) return leave();
  if (turn) return;
  const { signal } = (turn = new AbortController());
  // Locks exist only under https, or on this machine.
  if (navigator.locks) navigator.locks.request("pulse", { signal }, () => lead(signal)).catch(() => {});
  else lead(signal);
}

export function startPulse() {
  document.addEventListener("visibilitychange", join);
  addEventListener("pageshow", join);
  addEventListener("pagehide", leave);
  join();
}
