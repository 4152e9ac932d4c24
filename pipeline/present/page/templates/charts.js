"use strict";

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function shownNumber(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e15)) return value.toExponential(3);
  return value.toLocaleString("en-US", size >= 1e4 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 5 });
}

// A chart takes its size from the page, so it is drawn once it has a width, and again when that changes.
const charts = document.querySelectorAll(".chart");
const isTouched = matchMedia("(pointer: coarse)").matches;
const drawnAt = new WeakMap();

function draw(chart) {
  const width = chart.clientWidth;
  if (!width || drawnAt.get(chart) === width) return;
  drawnAt.set(chart, width);
  const figure = chart.closest("figure");
  const { data, layout } = JSON.parse(chart.querySelector("script").textContent);
  const legend = figure.querySelectorAll(".legend button");
  const controls = figure.querySelector(".controls")?.elements;
  for (const trace of data) {
    const isHidden = legend[trace.meta]?.ariaPressed === "false";
    trace.visible = !isHidden && (trace.legendgroup !== "seeds" || controls.seeds.checked);
    if (isTouched && trace.legendgroup === "seeds") trace.hoverinfo = "skip"; // A finger cannot tell a seed from the mean.
  }
  if (controls) setAxes(figure, controls, data, layout);
  const isNew = !chart.querySelector("div");
  const plot = chart.querySelector("div") ?? chart.appendChild(document.createElement("div"));
  // Plotly takes one tap for a double click, which would undo the zoom.
  const config = { displayModeBar: false, showTips: false, doubleClick: isTouched ? false : "autosize" };
  Plotly.react(plot, data, { ...layout, width, height: chart.clientHeight }, config);
  if (isNew) listen(chart, plot, controls);
}

function redraw(chart) {
  drawnAt.delete(chart);
  draw(chart);
}

// Zoom is a range of checkpoints, and the other axis then fits what is left. A finger scrolls the page instead.
function setAxes(figure, controls, data, layout) {
  const drawn = data.filter((trace) => trace.visible);
  const points = drawn.flatMap((trace) => trace.x.map((x, place) => ({ x, y: trace.y[place], isBand: !trace.name })));
  const isLog = { x: controls.xaxis.checked, y: controls.yaxis.checked };
  const onAxis = (axis, value) => value !== null && (!isLog[axis] || value > 0);
  const range = (axis, values, margin) => {
    const scaled = values.filter((value) => onAxis(axis, value)).map((value) => (isLog[axis] ? Math.log10(value) : value));
    const low = scaled.reduce((a, b) => Math.min(a, b), Infinity), high = scaled.reduce((a, b) => Math.max(a, b), -Infinity);
    return low < high ? [low - margin * (high - low), high + margin * (high - low)] : undefined;
  };
  layout.dragmode = isTouched ? false : "zoom";
  layout.yaxis.fixedrange = true;
  for (const axis of "xy") layout[`${axis}axis`].type = isLog[axis] ? "log" : "linear";
  figure.querySelector(".off-axis").hidden = points.every(({ x, y, isBand }) => isBand || (onAxis("x", x) && onAxis("y", y)));
  if (controls.from.value === "" && controls.to.value === "") return;
  const from = controls.from.value === "" ? -Infinity : +controls.from.value;
  const to = controls.to.value === "" ? Infinity : +controls.to.value;
  const within = points.filter(({ x }) => from <= x && x <= to);
  layout.xaxis.range = range("x", [...within.map(({ x }) => x), from, to].filter(Number.isFinite), 0.02);
  layout.yaxis.range = range("y", within.map(({ y }) => y), 0.06);
}

function listen(chart, plot, controls) {
  // Plotly's own hover has one line, and cuts it at the chart's edge.
  const hover = element("p", "hover");
  const show = ({ points: [point] }) => {
    const note = point.data.hovertext?.[point.pointNumber] ?? `${shownNumber(point.y)} at ${shownNumber(point.x)}`;
    const words = note.split(" ").flatMap((word) => [element("span", "unbroken", word), " "]);
    hover.replaceChildren(element("strong", "", point.data.name), ...words);
    chart.append(hover);
    const x = point.xaxis._offset + point.xaxis.d2p(point.x), y = point.yaxis._offset + point.yaxis.d2p(point.y);
    hover.style.left = `${Math.max(0, Math.min(x - hover.offsetWidth / 2, chart.clientWidth - hover.offsetWidth - 1))}px`;
    hover.style.top = `${y > hover.offsetHeight + 12 ? y - hover.offsetHeight - 12 : y + 12}px`;
  };
  plot.on("plotly_hover", show);
  plot.on("plotly_click", show);
  plot.on("plotly_unhover", () => hover.remove());
  if (!controls) return;
  plot.on("plotly_relayout", (change) => {
    if (!("xaxis.range[0]" in change || change["xaxis.autorange"] || change["xaxis.range"])) return;
    [controls.from, controls.to].forEach((input, end) => {
      const value = change[`xaxis.range[${end}]`];
      input.value = value === undefined ? "" : +(controls.xaxis.checked ? 10 ** value : value).toPrecision(6);
    });
    requestAnimationFrame(() => redraw(chart));
  });
}

const watcher = new ResizeObserver((entries) => {
  for (const { target } of entries) requestAnimationFrame(() => draw(target));
});
for (const chart of charts) {
  watcher.observe(chart);
  const figure = chart.closest("figure");
  for (const name of figure.querySelectorAll(".legend button")) {
    name.addEventListener("click", () => {
      name.ariaPressed = name.ariaPressed === "false";
      redraw(chart);
    });
  }
  const form = figure.querySelector(".controls");
  form?.addEventListener("input", () => redraw(chart));
  form?.addEventListener("submit", (event) => event.preventDefault());
  form?.addEventListener("reset", () => {
    for (const name of figure.querySelectorAll(".legend button")) name.ariaPressed = true;
    requestAnimationFrame(() => redraw(chart));
  });
}
