// The worklist. Only a page of rows is laid out at a time, which keeps thousands of scans quick.

const list = document.querySelector("#worklist tbody");
const headers = [...document.querySelectorAll("#worklist th")];
const pageRows = Number($("worklist").dataset.pageRows);
const filters = [...$("filters").children];

const formatted = (count) => count.toLocaleString("en");
const idOf = (row) => row.cells[0].textContent;
const textOf = (row, cell) => row.querySelector(`.${cell}`)?.textContent ?? "";

const worklist = {
  // In the page's own order; as sorted; and what is left of that after search and filter.
  given: [],
  rows: [],
  matching: [],
  filter: "",
  open: null,
  // The page sets this. It gives the viewer a row's view, opened at a slice if one is named.
  load: null,

  // The open scan stays open. The first rows open the scan that the address names.
  setRows(rows) {
    const open = this.open && rows.find((row) => idOf(row) === idOf(this.open));
    const isFirst = !this.given.length;
    const isChanged = open && open.dataset.view !== this.open.dataset.view;
    this.given = rows;
    this.sort();
    if (open) this.describe(open);
    if (isChanged) this.load(open);
    this.refresh({ stay: Boolean(open) || (isFirst && this.linked().id !== null) });
    if (isFirst) this.followLink();
  },

  showRows(count) {
    const shown = this.matching.slice(0, count);
    for (const row of shown) row.hidden = false;
    list.replaceChildren(...shown);
    const rest = this.matching.length - shown.length;
    $("more").hidden = !rest;
    $("more").textContent = `Show more (${formatted(rest)} left)`;
    $("nothing").hidden = this.matching.length > 0;
    $("nothing").textContent = this.rows.length ? "Nothing matches." : "There are no results yet.";
  },

  // A note may name another scan, so rows whose own ID matches come first, and the exact ID leads.
  search(query) {
    if (!query) return this.rows;
    const words = query.split(/\s+/);
    const hasAll = (text) => words.every((word) => text.includes(word));
    const ranks = [[], [], [], []];
    for (const row of this.rows) {
      const id = idOf(row).toLowerCase();
      const rest = ["result", "reading", "note"].map((cell) => textOf(row, cell)).join(" ");
      const tests = [id === query, id.startsWith(query), hasAll(id), hasAll(`${id} ${rest.toLowerCase()}`)];
      ranks[tests.indexOf(true)]?.push(row);
    }
    return ranks.flat();
  },

  // Every search, filter and sort ends here, so that the list, the counts and the viewer agree.
  // With `stay`, the open scan stays open and listed even if it has just ceased to match.
  refresh({ keepOpen = false, stay = false } = {}) {
    const query = $("search").value.trim();
    const searched = this.search(query.toLowerCase());
    const passes = (row, wanted) => ["", row.dataset.verdict, row.dataset.progress].includes(wanted);
    this.matching = searched.filter((row) => passes(row, this.filter) || (stay && row === this.open));
    for (const button of filters) {
      const wanted = button.dataset.verdict;
      button.hidden = Boolean(wanted) && wanted !== this.filter && !this.rows.some((row) => passes(row, wanted));
      button.setAttribute("aria-pressed", wanted === this.filter);
      button.lastElementChild.textContent = formatted(searched.filter((row) => passes(row, wanted)).length);
    }
    const conditions = [this.filter && `${this.filter} only`, query && `matching “${query}”`].filter(Boolean);
    const all = `${formatted(this.rows.length)} ${$("showing").dataset.whole}${this.rows.length === 1 ? "" : "s"}`;
    $("showing").textContent = conditions.length
      ? `Filtered: ${formatted(this.matching.length)} of ${all}, ${conditions.join(", ")}.`
      : "";
    this.showRows(stay ? Math.max(pageRows, list.rows.length) : pageRows);
    if (!stay) this.select(keepOpen ? Math.max(this.matching.indexOf(this.open), 0) : 0);
  },

  sort() {
    const header = headers.find((candidate) => candidate.hasAttribute("aria-sort"));
    this.rows = [...this.given];
    if (!header) return;
    const numeric = "numeric" in header.dataset;
    const descending = header.getAttribute("aria-sort") === "descending";
    const valueOf = (cell) => cell.dataset.value ?? (numeric ? "" : cell.textContent);
    const values = new Map(this.rows.map((row) => [row, valueOf(row.cells[header.cellIndex])]));
    const order = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    this.rows.sort((first, second) => {
      const [a, b] = [values.get(first), values.get(second)];
      return !a || !b ? !a - !b : descending ? order(b, a) : order(a, b);
    });
  },

  // No header means the page's own order.
  sortBy(header) {
    const sorted = header?.getAttribute("aria-sort");
    for (const other of headers) other.removeAttribute("aria-sort");
    const descending = sorted ? sorted === "ascending" : header && "numeric" in header.dataset;
    header?.setAttribute("aria-sort", descending ? "descending" : "ascending");
    this.sort();
    this.refresh();
  },

  select(place, slice) {
    const row = this.matching[place];
    if (!row) return this.close();
    if (place >= list.rows.length) this.showRows(place + pageRows);
    if (row !== this.open || slice !== undefined) {
      this.describe(row);
      stage.fit();
      this.load(row, slice);
      history.replaceState(null, "", `#scan=${encodeURIComponent(idOf(row))}`);
    }
    row.scrollIntoView({ block: "nearest" });
  },

  step(by) {
    this.select(clamp(this.matching.indexOf(this.open) + by, 0, this.matching.length - 1));
  },

  close() {
    this.open?.removeAttribute("aria-current");
    this.open = viewer.view = null;
    $("viewer").hidden = true;
  },

  describe(row) {
    this.open?.removeAttribute("aria-current");
    this.open = row;
    row.setAttribute("aria-current", "true");
    const outputs = JSON.parse(row.dataset.outputs ?? "[]");
    $("viewer").hidden = false;
    $("scan-name").textContent = idOf(row);
    $("scan-result").replaceChildren(row.querySelector(".result .badge")?.cloneNode(true) ?? "");
    $("scan-figures").textContent = row.querySelector(".probability[data-value]")
      ? `Probability ${textOf(row, "probability")} · uncertainty ${textOf(row, "uncertainty")}`
      : "";
    $("scan-outputs").textContent = outputs.map(([label, value]) => `${label} ${value.toFixed(2)}`).join(" · ");
    $("scan-note").textContent = textOf(row, "note");
  },

  linked() {
    const link = new URLSearchParams(location.hash.slice(1));
    const slice = link.get("slice") ?? "";
    return { id: link.get("scan"), slice: /^\d+$/.test(slice) ? Number(slice) : undefined };
  },

  // A link to a scan that is not here opens no other, which could be taken for it.
  followLink() {
    const { id, slice } = this.linked();
    if (id === null) return;
    const place = () => this.matching.findIndex((row) => idOf(row) === id);
    if (place() < 0) {
      this.filter = $("search").value = "";
      this.refresh({ stay: true });
    }
    this.select(place(), slice);
    if (!this.open) $("showing").textContent = `The link names “${id}”, which is not in this list.`;
  },
};

for (const header of headers) header.onclick = () => worklist.sortBy(header);
for (const button of filters) {
  button.onclick = () => {
    worklist.filter = button.dataset.verdict;
    worklist.refresh({ keepOpen: true });
  };
}
list.onclick = (event) => worklist.select(worklist.matching.indexOf(event.target.closest("tr")));
list.onkeydown = (event) => {
  if (event.key === "Enter") list.onclick(event);
};
$("search").oninput = () => worklist.refresh({ keepOpen: !$("search").value.trim() });
$("more").onclick = () => worklist.showRows(list.rows.length + 4 * pageRows);
// Paper has no button for more rows.
window.onbeforeprint = () => worklist.showRows(worklist.matching.length);
window.onhashchange = () => worklist.followLink();
keys.j = $("next-scan").onclick = () => worklist.step(1);
keys.k = $("previous-scan").onclick = () => worklist.step(-1);
keys["/"] = () => $("search").focus();

$("copy-link").onclick = async ({ target }) => {
  const slice = viewer.view ? `&slice=${viewer.slice}` : "";
  history.replaceState(null, "", `#scan=${encodeURIComponent(idOf(worklist.open))}${slice}`);
  try {
    await navigator.clipboard.writeText(location.href);
    target.textContent = "Copied";
  } catch {
    target.textContent = "See the address bar";
  }
  setTimeout(() => (target.textContent = "Copy link"), 2000);
};
