// Filtering as one types, selecting many jobs, and the bars of a chart as links.

import { debounce } from "./dom.js";
import { refresh } from "./live.js";

const filters = document.querySelector(".filters");
const selection = document.querySelector(".selection");

function applyFilters() {
  const query = new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));
  history.replaceState(null, "", `${location.pathname}?${query}`.replace(/\?$/, ""));
  refresh();
}

filters?.addEventListener("input", debounce(applyFilters, 200));

function countSelected() {
  const all = selection.querySelector("[data-all]");
  if (!all) return;
  const boxes = [...selection.querySelectorAll('[name="target"]')];
  const checked = boxes.filter((box) => box.checked).length;
  all.checked = checked > 0 && checked === boxes.length;
  all.indeterminate = checked > 0 && !all.checked;
  const label = document.getElementById("selected");
  if (label.textContent !== `${checked} selected`) label.textContent = `${checked} selected`;
}

if (selection) {
  selection.addEventListener("change", ({ target }) => {
    if (target.matches("[data-all]")) {
      for (const box of selection.querySelectorAll('[name="target"]')) box.checked = target.checked;
    }
    countSelected();
  });
  document.addEventListener("refreshed", countSelected);
}

document.addEventListener("click", ({ target }) => {
  const bar = target.closest("[data-href]");
  if (bar) location.assign(bar.dataset.href);
});
