// Makes an element match a fresh copy by changing only what differs. So focus, scroll positions, ticked
// boxes and typed text stay, and selected text is left as it is until it is let go.

import { isSelected } from "./times.js";

// A form's fields shadow its properties, so attributes are read the long way.
const keyOf = (node) => (node.nodeType === Node.ELEMENT_NODE && node.getAttribute("id")) || "";
const isLike = (old, fresh) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(old)) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("aria-busy")) {
    copyAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keyed = new Map([...old.children].map((child) => [keyOf(child), child]));
  const unkeyed = [...old.childNodes].filter((child) => !keyOf(child));
  const matches = wanted.map((child) => {
    if (keyOf(child)) return keyed.get(keyOf(child));
    const place = unkeyed.findIndex((other) => isLike(other, child));
    return place < 0 ? undefined : unkeyed.splice(place, 1)[0];
  });
  const kept = new Set(matches);
  const dropped = [...old.childNodes].filter((child) => !kept.has(child));
  // To move a node would take the selection out of it, so the order waits until that is let go.
  const isHeld = (child) => child.nodeType === Node.ELEMENT_NODE && isSelected(child);
  if ([...old.children].some((child) => keyOf(child) && isHeld(child)) || dropped.some(isHeld)) {
    matches.forEach((match, place) => match && morph(match, wanted[place]));
    return;
  }
  dropped.forEach((child) => child.remove());
  arrange(old, wanted.map((child, place) => matches[place] ?? child));
  matches.forEach((match, place) => match && morph(match, wanted[place]));
}

// Whatever has the focus stays put, and the others move around it.
function arrange(parent, children) {
  const focused = children.find((child) => child.contains(document.activeElement));
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || child === focused) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}
