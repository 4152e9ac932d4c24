// The table of all datasets. A filter's words are plain text, and `column=value` asks for that very value.
const OPEN_ROWS = 15;
const listing = document.querySelector(".listing");

function fitListing() {
  const table = listing?.querySelector("table");
  table?.classList.remove("listed");
  table?.classList.toggle("listed", table.offsetWidth > listing.querySelector(".count").offsetWidth);
}

if (listing) {
  const heads = [...listing.querySelectorAll("thead th")], body = listing.querySelector("tbody");
  const names = heads.map((head) => head.textContent.toLowerCase()), filter = listing.querySelector("input");
  const count = listing.querySelector(".count output"), showAll = listing.querySelector(".count button");
  const valueOf = (cell) => cell.dataset.value ?? cell.textContent;
  let most = OPEN_ROWS;

  const matches = (row, word) => {
    const cells = [...row.cells], place = names.findIndex((name) => word.startsWith(`${name}=`));
    if (place < 0) return cells.some((cell) => !cell.matches(".number") && cell.textContent.toLowerCase().includes(word));
    return valueOf(cells[place]).toLowerCase() === word.slice(names[place].length + 1);
  };
  const refresh = () => {
    const words = filter?.value.toLowerCase().match(/\S+/g) ?? [], rows = [...body.rows];
    const found = rows.filter((row) => words.every((word) => matches(row, word))), shown = new Set(found.slice(0, most));
    for (const row of rows) row.hidden = !shown.has(row);
    const matching = words.length ? `${found.length} of ${rows.length} match. ` : "";
    count.textContent = matching + (shown.size < found.length ? `These are the first ${shown.size} of ${found.length}.` : "");
    showAll.hidden = shown.size === found.length;
    fitListing();
  };

  // Numbers go by size, and other text naturally. Empty cells come last, either way.
  const naturally = new Intl.Collator("en", { numeric: true }).compare;
  const inOrder = (a, b) => (isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) || naturally(a, b) : a - b);
  heads.forEach((head, place) => {
    for (const row of body.rows) row.cells[place].dataset.label = head.textContent;
    head.querySelector("button").addEventListener("click", () => {
      const sign = head.ariaSort === "ascending" ? -1 : 1, key = (row) => valueOf(row.cells[place]);
      for (const each of heads) each.ariaSort = each !== head ? null : sign > 0 ? "ascending" : "descending";
      body.append(...[...body.rows].sort((a, b) => !key(a) - !key(b) || sign * inOrder(key(a), key(b))));
      refresh();
    });
  });
  filter?.addEventListener("input", refresh);
  showAll.addEventListener("click", () => {
    most = Infinity;
    refresh();
  });
  addEventListener("resize", fitListing);
  refresh();
}
