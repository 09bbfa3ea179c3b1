// The review page: the worklist, the views and the pixels come from `workflows/reviewing/server.py`.

const POLL_MILLISECONDS = 2000;
// A source that takes longer than this to decode is preceded by its stored pictures.
const PATIENCE_MILLISECONDS = 400;
const NO_SERVER = "bagwise review has stopped. All that was saved is kept. Run it again, and open its new address.";

function warn(text) {
  $("alert").textContent = text;
}

// A reading that was not saved matters more than anything that goes wrong after it.
function mention(error) {
  if (!$("alert").textContent) warn(error.message);
}

async function ask(path, query, options) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(NO_SERVER);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const askFor = async (path, query, options) => (await ask(path, query, options)).json();

// The stored view, spread over the source's slices: each gets the overlays of its slab.
function sourceView(stored, header, pixels) {
  const slices = [...Array(header.count).keys()];
  const spread = (values) => (values?.length && header.pictures ? header.pictures.map((picture) => values[picture]) : []);
  return {
    slices,
    count: header.count,
    pictures: spread(stored?.pictures),
    heat: spread(stored?.heat),
    outlines: spread(stored?.outlines),
    scores: header.scores ?? undefined,
    top: header.scores ? (stored?.top ?? []).map((index) => stored.slices?.[index] ?? index) : [],
    sources: header.sources,
    oriented: header.oriented,
    box: header.box,
    pixels,
  };
}

let opening = null;
let views = {};

function present(view, slice, message = "") {
  // A search may have closed the scan while it was loading.
  if (!worklist.open) return;
  if (view) viewer.show(view, slice);
  viewer.say(message, { keep: Boolean(view) });
  $("stored").disabled = !(view && views.source && views.stored?.pictures);
  $("stored").setAttribute("aria-pressed", !$("stored").disabled && view === views.stored);
  readings.showOpen();
}

worklist.load = async (row, slice) => {
  opening?.abort();
  const { signal } = (opening = new AbortController());
  const scan = idOf(row);
  const fail = (error) => signal.aborted || mention(error);
  views = {};
  $("comment").blur();
  $("saved").textContent = "";
  present(null);
  try {
    const { saving } = readings;
    await saving;
    const { view, reading } = await askFor("scan", { scan }, { signal });
    // A key that was pressed meanwhile brings a newer reading.
    if (saving === readings.saving) readings.learn(scan, reading);
    views.stored = view;
    const waiting = setTimeout(() => signal.aborted || present(view, slice, "Reading the source…"), PATIENCE_MILLISECONDS);
    const { header, message } = await askFor("source", { scan }, { signal }).finally(() => clearTimeout(waiting));
    const current = () => (viewer.view ? viewer.slice : slice);
    if (!header) return present(view, current(), message);
    const fetchSlice = async (index) => (await ask("pixels", { scan, slice: index, indexed: 1 }, { signal })).arrayBuffer();
    views.source = sourceView(view, header, new SourcePixels(header, fetchSlice, fail));
    const first = clamp(current() ?? views.source.top[0] ?? header.count >> 1, 0, header.count - 1);
    await views.source.pixels.load(first);
    const hidesHeat = view?.heat?.some(Boolean) && !header.box;
    present(views.source, first, `${message} ${hidesHeat ? "The heat map is on the model's input (V)." : ""}`.trim());
    const next = worklist.matching[worklist.matching.indexOf(worklist.open) + 1];
    if (next) await ask("source", { scan: idOf(next) }, { signal });
  } catch (error) {
    fail(error);
  }
};

bind($("stored"), "v", () => {
  if ($("stored").disabled) return;
  stage.fit();
  present(viewer.view.pixels ? views.stored : views.source, viewer.slice);
});

let shown = "";

// The list is asked for again and again, so that results that arrive later join it.
async function update() {
  const order = $("order")?.value ?? "";
  const { version, rows, answers } = await askFor("worklist", { order, known: shown });
  if (version === shown || order !== ($("order")?.value ?? "")) return;
  shown = version;
  const body = element("tbody", { innerHTML: rows });
  const known = [...readings.opened].map(([id, { answer }]) => [id, answer]);
  readings.answers = new Map([...answers, ...known]);
  readings.showInRows(body.rows);
  worklist.setRows([...body.rows]);
  readings.showProgress();
}

async function poll() {
  try {
    await update();
  } catch (error) {
    mention(error);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

$("order")?.addEventListener("change", ({ target }) => {
  target.blur();
  update().then(() => worklist.sortBy(null), mention);
});
$("alert").onclick = () => {
  readings.failed = null;
  warn("");
};
poll();
