"use strict";

// A chart takes its size from the page, so it is drawn once it has a width, and again when that changes.
const charts = document.querySelectorAll(".chart");
const drawnAt = new WeakMap();

function draw(chart) {
  const width = chart.clientWidth;
  if (!width || drawnAt.get(chart) === width) return;
  drawnAt.set(chart, width);
  const { data, layout } = JSON.parse(chart.querySelector("script").textContent);
  const plot = chart.querySelector("div") ?? chart.appendChild(document.createElement("div"));
  Plotly.react(plot, data, { ...layout, width }, { displayModeBar: false });
}

const watcher = new ResizeObserver((entries) => {
  for (const { target } of entries) requestAnimationFrame(() => draw(target));
});
for (const chart of charts) watcher.observe(chart);

for (const menu of document.querySelectorAll(".switch > label > select")) {
  menu.addEventListener("change", () => {
    const panels = menu.closest(".switch").querySelectorAll(":scope > .panel");
    panels.forEach((panel, place) => panel.classList.toggle("chosen", place === menu.selectedIndex));
  });
}

// A browser prints without waiting for scripts. So the page first takes the paper's layout, unfolded, and draws it all.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
  document.documentElement.classList.add("paper");
  charts.forEach(draw);
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
  document.documentElement.classList.remove("paper");
});
