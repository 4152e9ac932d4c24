"use strict";

// A chart takes its size from the page, so it is drawn once it has a width, and again when that changes.
const widths = new WeakMap();
const watcher = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const width = Math.floor(contentRect.width);
    if (!width || widths.get(target) === width) continue;
    widths.set(target, width);
    requestAnimationFrame(() => draw(target, width));
  }
});

function draw(chart, width) {
  const { data, layout } = JSON.parse(chart.querySelector("script").textContent);
  const plot = chart.querySelector("div") ?? chart.appendChild(document.createElement("div"));
  Plotly.react(plot, data, { ...layout, width }, { displayModeBar: false });
}

for (const chart of document.querySelectorAll(".chart")) watcher.observe(chart);

for (const menu of document.querySelectorAll(".switch > label > select")) {
  menu.addEventListener("change", () => {
    const panels = menu.closest(".switch").querySelectorAll(":scope > .panel");
    panels.forEach((panel, place) => (panel.hidden = place !== menu.selectedIndex));
  });
}
