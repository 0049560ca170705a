// What the page says of its own accord.

const SHOWN_FOR = 8000;
const notices = document.getElementById("notices");
const blank = document.getElementById("notice").content.firstElementChild;

export function setTone(element, kind, tone) {
  element.className = `${kind} ${tone}`;
  element.querySelector(".icon").setAttribute("class", `icon ${tone}-icon`);
  element.querySelector("use").setAttribute("href", `#i-${tone}`);
}

export function paragraph(text) {
  return Object.assign(document.createElement("p"), { textContent: text });
}

export function banner(tone, text) {
  const element = document.createElement("div");
  element.append(blank.querySelector(".icon").cloneNode(true), paragraph(text));
  setTone(element, "banner", tone);
  return element;
}

// Good news goes away by itself, unless it holds a token to copy.
export function notify(tone, ...content) {
  const notice = blank.cloneNode(true);
  setTone(notice, "notice", tone);
  notice.querySelector(".text").append(...content);
  notice.querySelector("[data-dismiss]").onclick = () => notice.remove();
  for (const earlier of [...notices.children]) if (!earlier.querySelector(".token")) earlier.remove();
  notices.append(notice);
  if (tone === "good" && !notice.querySelector(".token")) setTimeout(() => notice.remove(), SHOWN_FOR);
}

export function notifyOnNextPage(text) {
  sessionStorage.setItem("notice", text);
}

const carried = sessionStorage.getItem("notice");
sessionStorage.removeItem("notice");
if (carried) notify("good", paragraph(carried));
