// Small helpers for the other scripts.

export const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");
export const sleep = (delay) => new Promise((resolve) => setTimeout(resolve, delay));
export const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

export function debounce(action, delay) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  };
}
