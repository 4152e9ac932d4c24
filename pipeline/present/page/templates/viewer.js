// An episode's frames, turns and signals, all under one time cursor. Each is built when it is first seen.
const OPEN_SIGNALS = 8, THUMBNAILS = 6, TICKS_TO_PLAY = 100;

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// The place of the last of some ascending steps that is not after `step`, or -1.
const placeAt = (steps, step) => steps.findLastIndex((own) => own <= step);

// One signal's row, and a function that moves its cursor. The episode alone sets the time axis.
function signalRow(name, trace, reference, steps, moveTo) {
  const seen = reference ? reference.value.filter((_, place) => reference.step[place] <= steps) : [];
  const low = Math.min(...trace.value, ...seen), high = Math.max(...trace.value, ...seen);
  const point = (step, value) => `${(1000 * step) / steps} ${high > low ? (100 * (high - value)) / (high - low) : 50}`;
  const levels = [...new Set([...trace.value, ...(reference?.value ?? [])])];
  const holds = levels.length <= 8 && levels.every(Number.isInteger);
  const path = ({ step, value }) => {
    const to = (place) => (holds ? `L${point(step[place], value[place - 1])}` : "") + `L${point(step[place], value[place])}`;
    return value.map((_, place) => (place ? to(place) : `M${point(step[0], value[0])}`)).join("");
  };
  const svg = shape("svg", { viewBox: "-5 -8 1010 116", preserveAspectRatio: "none", "aria-hidden": true });
  const cursor = shape("path", { class: "cursor" });
  if (reference) svg.append(shape("path", { class: "reference", d: path(reference) }));
  const dots = trace.step.length > 30 ? "" : trace.step.map((step, place) => `M${point(step, trace.value[place])}h0`).join("");
  svg.append(shape("path", { class: "own", d: path(trace) }), shape("path", { class: "points", d: dots }), cursor);
  const follow = (event) => {
    const box = svg.getBoundingClientRect();
    if (event.buttons) moveTo(Math.round((steps * ((1010 * (event.clientX - box.left)) / box.width - 5)) / 1000));
  };
  svg.addEventListener("pointerdown", follow);
  svg.addEventListener("pointermove", follow);

  const row = element("div", "signal"), label = element("p", ""), value = element("output", ""), remark = element("small", "");
  const title = element("span", "name");
  title.append(...name.split(/(?<=[._/])/).flatMap((part) => [part, element("wbr", "")]));
  label.append(title, value, remark);
  row.append(label, svg);
  const axis = high > low ? `${shownNumber(low)} to ${shownNumber(high)}` : "";
  const show = (step) => {
    const place = placeAt(trace.step, step);
    value.textContent = place < 0 ? "-" : shownNumber(trace.value[place]);
    const when = place < 0 || trace.step[place] === step ? "" : `at step ${trace.step[place]}`;
    remark.textContent = when || axis;
    cursor.setAttribute("d", `M${(1000 * step) / steps} -8v116`);
  };
  return [row, show];
}

// The strip shows a few frames, evenly spaced. The screen above it shows any.
function filmShower(strip, screen, moveTo) {
  const frames = [...strip.children], steps = frames.map((frame) => +frame.dataset.step);
  const count = Math.min(THUMBNAILS, frames.length);
  const kept = Array.from({ length: count }, (_, place) => Math.round((place * (frames.length - 1)) / (count - 1 || 1)));
  frames.forEach((frame, place) => {
    frame.hidden = !kept.includes(place);
    frame.addEventListener("click", () => moveTo(steps[place]));
  });
  return (step) => {
    const place = Math.max(placeAt(steps, step), 0);
    screen.querySelector("img").src = frames[place].querySelector("img").src;
    screen.querySelector("figcaption").textContent = `${strip.dataset.column} at step ${steps[place]}`;
    const nearest = kept.reduce((a, b) => (Math.abs(steps[b] - step) < Math.abs(steps[a] - step) ? b : a));
    frames.forEach((frame, own) => frame.classList.toggle("now", own === nearest));
  };
}

function turnShower(list, moveTo) {
  const turns = [...list.querySelectorAll("[data-step]")];
  for (const turn of turns) turn.addEventListener("click", () => moveTo(+turn.dataset.step, turn));
  return (step, cause) => {
    for (const turn of turns) turn.classList.toggle("now", +turn.dataset.step === step);
    const now = list.querySelector(".now");
    if (now && cause !== now) list.scrollTop = now.offsetTop;
  };
}

function build(episode, data, place) {
  const steps = +episode.dataset.steps, time = episode.querySelector(".time");
  const [play, slider, clock] = time.children, showers = [];
  const moveTo = (step, cause) => {
    slider.value = step;
    clock.textContent = +slider.value < steps ? `step ${slider.value}` : "the end";
    for (const show of showers) show(+slider.value, cause);
  };
  const screens = episode.querySelectorAll(".screens figure");
  episode.querySelectorAll(".strip").forEach((strip, own) => showers.push(filmShower(strip, screens[own], moveTo)));
  for (const list of episode.querySelectorAll(".turns")) showers.push(turnShower(list, moveTo));

  const signals = episode.querySelector(".signals"), more = element("details", "aside");
  const reference = data.reference === place || time.hidden ? undefined : data.traces[data.reference];
  signals.classList.toggle("bare", time.hidden);
  more.append(element("summary", "", `${data.signals.length - OPEN_SIGNALS} more`));
  data.signals.forEach((name, own) => {
    const [row, show] = signalRow(name, data.traces[place][own], reference?.[own], steps, moveTo);
    (own < OPEN_SIGNALS || time.hidden ? signals : more).append(row);
    showers.push(show);
  });
  if (more.children.length > 1) signals.append(more, element("p", "note on-paper", `The page has ${more.children.length - 1} more signals.`));

  let timer = null;
  const pause = () => {
    clearInterval(timer);
    [timer, play.textContent] = [null, "Play"];
  };
  play.addEventListener("click", () => {
    if (timer) return pause();
    if (+slider.value >= steps - 1) moveTo(0);
    play.textContent = "Pause";
    timer = setInterval(() => {
      moveTo(+slider.value + Math.ceil(steps / TICKS_TO_PLAY));
      if (+slider.value === steps || !episode.offsetParent) pause();
    }, steps < 20 ? 300 : 100);
  });
  slider.addEventListener("input", () => moveTo(slider.value));
  moveTo(slider.value);
}

const unbuilt = new Map();

function buildVisible() {
  for (const [episode, start] of unbuilt) if (episode.offsetParent && unbuilt.delete(episode)) start();
}

const episodeWatcher = new ResizeObserver(() => requestAnimationFrame(buildVisible));
for (const viewer of document.querySelectorAll(".viewer")) {
  const data = JSON.parse(viewer.querySelector(":scope > script").textContent);
  const episodes = viewer.querySelectorAll(".episode"), rows = viewer.querySelectorAll(".choices tbody tr");
  episodeWatcher.observe(viewer);
  episodes.forEach((episode, place) => unbuilt.set(episode, () => build(episode, data, place)));
  rows.forEach((row, chosen) => {
    row.addEventListener("click", () => {
      rows.forEach((each, place) => (each.querySelector("button").ariaPressed = place === chosen));
      episodes.forEach((episode, place) => episode.classList.toggle("chosen", place === chosen));
      buildVisible();
    });
  });
}
buildVisible();
