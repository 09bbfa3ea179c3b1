"use strict";

const $ = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const capitalized = (word) => word[0].toUpperCase() + word.slice(1);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The worklist. Only a page of rows is laid out at a time, which keeps thousands of scans quick.

const list = document.querySelector("#worklist tbody");
const headers = [...document.querySelectorAll("#worklist th")];
const pageRows = Number($("worklist").dataset.pageRows);
const filters = [...$("filters").children];
const byUrgency = [...list.rows];
let rows = byUrgency;
let matching = rows;
let verdict = "";

const formatted = (count) => count.toLocaleString("en");

function showRows(count) {
  const shown = matching.slice(0, count);
  for (const row of shown) row.hidden = false;
  list.replaceChildren(...shown);
  const rest = matching.length - shown.length;
  $("more").hidden = !rest;
  $("more").textContent = `Show more (${formatted(rest)} left)`;
  $("nothing").hidden = matching.length > 0;
}

// A note may name another scan, so rows whose own ID matches come first, and the exact ID leads.
function searchRows(query) {
  if (!query) return rows;
  const words = query.split(/\s+/);
  const hasAll = (text) => words.every((word) => text.includes(word));
  const ranks = [[], [], [], []];
  for (const row of rows) {
    const [id, result, note] = [0, 3, 4].map((n) => row.cells[n].textContent.toLowerCase());
    const tests = [id === query, id.startsWith(query), hasAll(id), hasAll(`${id} ${result} ${note}`)];
    ranks[tests.indexOf(true)]?.push(row);
  }
  return ranks.flat();
}

// Every search, filter and sort ends here, so that the list, the counts and the viewer agree.
function refresh({ keepOpen = false } = {}) {
  const query = $("search").value.trim();
  const searched = searchRows(query.toLowerCase());
  const having = (wanted) => searched.filter((row) => !wanted || row.dataset.verdict === wanted);
  matching = having(verdict);
  for (const button of filters) {
    button.setAttribute("aria-pressed", button.dataset.verdict === verdict);
    button.lastElementChild.textContent = formatted(having(button.dataset.verdict).length);
  }
  const conditions = [verdict && `${verdict} only`, query && `matching “${query}”`].filter(Boolean);
  const all = `${formatted(rows.length)} ${$("showing").dataset.whole}${rows.length === 1 ? "" : "s"}`;
  $("showing").textContent = conditions.length
    ? `Filtered: ${formatted(matching.length)} of ${all}, ${conditions.join(", ")}.`
    : "";
  showRows(pageRows);
  select(keepOpen ? Math.max(matching.indexOf(openRow), 0) : 0);
}

function select(place) {
  const row = matching[place];
  if (!row) return closeScan();
  if (place >= list.rows.length) showRows(place + pageRows);
  row.scrollIntoView({ block: "nearest" });
  if (row !== openRow) openScan(row);
}

function sortRows(header) {
  const numeric = "numeric" in header.dataset;
  const sorted = header.getAttribute("aria-sort");
  const descending = sorted ? sorted === "ascending" : numeric;
  for (const other of headers) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const valueOf = (cell) => cell.dataset.value ?? (numeric ? "" : cell.textContent);
  const values = new Map(rows.map((row) => [row, valueOf(row.cells[header.cellIndex])]));
  const order = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  rows = [...byUrgency].sort((first, second) => {
    const [a, b] = [values.get(first), values.get(second)];
    return !a || !b ? !a - !b : descending ? order(b, a) : order(a, b);
  });
  refresh();
}

const stepScan = (step) => select(clamp(matching.indexOf(openRow) + step, 0, matching.length - 1));

// The viewer.

const part = $("viewer").dataset.part;
let openRow = null;
let view = null;
let current = 0;

function closeScan() {
  openRow?.removeAttribute("aria-current");
  openRow = view = null;
  $("viewer").hidden = true;
}

function openScan(row) {
  openRow?.removeAttribute("aria-current");
  openRow = row;
  row.setAttribute("aria-current", "true");
  const [name, probability, uncertainty, result, note] = row.cells;
  const refused = row.dataset.verdict === "refused";
  const outputs = JSON.parse(row.dataset.outputs ?? "[]");
  $("viewer").hidden = false;
  $("scan-name").textContent = name.textContent;
  $("scan-result").replaceChildren(result.firstChild.cloneNode(true));
  $("scan-figures").textContent = refused
    ? ""
    : `Probability ${probability.textContent} · uncertainty ${uncertainty.textContent}`;
  $("scan-outputs").textContent = outputs.map(([label, value]) => `${label} ${value.toFixed(2)}`).join(" · ");
  $("scan-note").textContent = note.textContent;

  const inline = $(`view-${row.dataset.number}`);
  if (inline) display(JSON.parse(inline.textContent));
  else if (row.dataset.view) loadView(row);
  else showMessage(refused ? "There are no pictures without a result." : `Top ${part}s: ${row.dataset.top}. All scores are in slices.csv.`);
}

function loadView(row) {
  showMessage("Loading…");
  const script = element("script", { src: row.dataset.view, row });
  script.onload = () => script.remove();
  script.onerror = () => {
    if (row === openRow) showMessage("The pictures are missing. Keep the folder “pictures” beside this page.");
  };
  document.head.append(script);
}

// Called by each file in the folder of pictures. A late one must not show under another's name.
function showView(loaded) {
  if (document.currentScript.row === openRow) display(loaded);
}

function showMessage(text) {
  view = null;
  $("message").textContent = text;
  for (const id of ["display", "controls", "profile"]) $(id).hidden = true;
}

function display(loaded) {
  view = { heat: [], ...loaded };
  const count = view.scores.length;
  const pictured = Boolean(view.pictures);
  $("message").textContent = "";
  $("display").hidden = $("controls").hidden = false;
  $("viewer").classList.toggle("scores-only", !pictured);
  $("viewer").classList.toggle("colour", Boolean(view.colour));
  $("stage").hidden = !pictured;
  $("profile").hidden = $("slice-keys").hidden = $("top").parentElement.hidden = count < 2;
  $("heat-label").hidden = $("heat-key").hidden = !view.heat.length;
  $("right-side").hidden = $("left-side").hidden = !view.oriented;
  $("no-sides").hidden = view.oriented || part !== "slice";
  $("low-end").textContent = view.oriented ? "Feet" : "First";
  $("high-end").textContent = view.oriented ? "Head" : "Last";
  $("top").replaceChildren(...view.top.map(topButton));
  const width = count > 150 ? 1 : 0.84;
  const bar = (score, n) => `M${n + (1 - width) / 2} 1v${-Math.max(score, 0.015)}h${width}V1z`;
  $("chart").setAttribute("viewBox", `0 0 ${count} 1`);
  $("chart").setAttribute("aria-valuemax", count - 1);
  $("bars").setAttribute("d", view.scores.map(bar).join(""));
  showSlice(view.top[0]);
}

const nameOf = (index) => `${capitalized(part)} ${view.slices?.[index] ?? index}`;

function topButton(index) {
  const score = element("b", {}, view.scores[index].toFixed(2));
  const button = element("button", { value: index, onclick: () => showSlice(index) }, nameOf(index), score);
  if (view.pictures) {
    const frame = element("div", {}, element("img", { src: view.pictures[index], alt: "" }));
    if (view.heat[index]) frame.append(element("img", { src: view.heat[index], alt: "", className: "heat" }));
    button.prepend(frame);
  }
  return button;
}

function showSlice(index) {
  if (!view) return;
  current = clamp(index, 0, view.scores.length - 1);
  if (view.pictures) $("picture").src = view.pictures[current];
  if (view.heat[current]) $("heat").src = view.heat[current];
  $("heat").hidden = !view.heat[current];
  $("position").textContent =
    view.pictures?.length === 1 && part !== "slice"
      ? `Top ${part}s: ${openRow.dataset.top}`
      : `${nameOf(current)} · score ${view.scores[current].toFixed(2)}`;
  $("source").textContent = $("source").title = view.sources?.[current] ?? "";
  for (const end of ["x1", "x2"]) $("cursor").setAttribute(end, current + 0.5);
  $("chart").setAttribute("aria-valuenow", current);
  for (const button of $("top").children) button.setAttribute("aria-current", Number(button.value) === current);
}

// Mouse and keys.

// A mouse wheel sends one event a notch, and a touchpad many small ones.
const WHEEL_STEP = 40;
let wheeled = 0;

function onWheel(event) {
  if (event.ctrlKey) return;
  event.preventDefault();
  wheeled += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_STEP : event.deltaY;
  if (Math.abs(wheeled) < WHEEL_STEP) return;
  showSlice(current + Math.sign(wheeled));
  wheeled = 0;
}

function onChart(event) {
  if (!event.buttons) return;
  const box = $("chart").getBoundingClientRect();
  $("chart").setPointerCapture(event.pointerId);
  showSlice(Math.floor(((event.clientX - box.left) / box.width) * view.scores.length));
}

const KEYS = {
  ArrowRight: () => showSlice(current + 1),
  ArrowDown: () => showSlice(current + 1),
  ArrowLeft: () => showSlice(current - 1),
  ArrowUp: () => showSlice(current - 1),
  Home: () => showSlice(0),
  End: () => showSlice(Infinity),
  j: () => stepScan(1),
  k: () => stepScan(-1),
  h: () => $("heat-switch").click(),
  "/": () => $("search").focus(),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === $("search")) {
    if (event.key === "Enter") $("search").blur();
    return;
  }
  if (event.key === "Enter" && event.target.parentElement === list) openScan(event.target);
  const action = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});

for (const header of headers) header.onclick = () => sortRows(header);
for (const button of filters) {
  button.onclick = () => {
    verdict = button.dataset.verdict;
    refresh({ keepOpen: true });
  };
}
list.onclick = (event) => select(matching.indexOf(event.target.closest("tr")));
$("search").oninput = () => refresh({ keepOpen: !$("search").value.trim() });
// Paper has no button for more rows.
window.onbeforeprint = () => showRows(matching.length);
$("more").onclick = () => showRows(list.rows.length + 4 * pageRows);
$("heat-switch").onchange = () => $("viewer").classList.toggle("plain", !$("heat-switch").checked);
$("picture").onload = ({ target }) => $("stage").style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
$("chart").onpointerdown = $("chart").onpointermove = onChart;
for (const id of ["stage", "chart"]) $(id).addEventListener("wheel", onWheel, { passive: false });

// A reloaded page may come back with its controls as they were left.
$("heat-switch").onchange();
refresh();
