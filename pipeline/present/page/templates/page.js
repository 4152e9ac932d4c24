for (const menu of document.querySelectorAll(".switch > label > select")) {
  menu.addEventListener("change", () => {
    const panels = menu.closest(".switch").querySelectorAll(":scope > .panel");
    panels.forEach((panel, place) => panel.classList.toggle("chosen", place === menu.selectedIndex));
    buildVisible();
  });
}

// A browser prints without waiting for scripts. So the page first takes the paper's layout, unfolded, and draws it all.
// An aside, such as the job's text, is printed only if the reader has opened it.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open], .aside)")];
  for (const details of folded) details.open = true;
  document.documentElement.classList.add("paper");
  fitListing();
  buildVisible();
  charts.forEach(draw);
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
  document.documentElement.classList.remove("paper");
  fitListing();
});
