// The reader's answers. The page shows a change only once the server has put it on disk.

const choices = [...$("choices").children];
const takesSeveral = JSON.parse($("reading-panel").dataset.several);
const verdictOf = (name) => choices.find((button) => button.value === name)?.dataset.verdict;
const UNREAD = { answer: null, comment: "", marks: {} };

const readings = {
  // Each scan's answer by its ID: the names of the choices, of which "unsure" has none.
  answers: new Map(),
  // The whole reading of each scan that has been opened.
  opened: new Map(),
  saving: Promise.resolve(),
  unsaved: 0,
  // The scan whose change was refused. The alert stays while the reader goes on to others.
  failed: null,

  of(id) {
    return this.opened.get(id) ?? { ...UNREAD, answer: this.answers.get(id) ?? null };
  },

  learn(id, reading) {
    this.opened.set(id, reading);
    this.answers.set(id, reading.answer);
  },

  // `changeOf` takes the reading as all earlier keys have left it, and gives what is to change.
  save(changeOf, row = worklist.open) {
    if (!row) return;
    const id = idOf(row);
    this.unsaved++;
    $("saved").textContent = "Saving…";
    this.saving = this.saving.then(async () => {
      let outcome = "Saved";
      try {
        const body = JSON.stringify({ scan: id, ...changeOf(this.of(id)) });
        const response = await ask("reading", {}, { method: "POST", body, headers: { "Content-Type": "application/json" } });
        const reading = await response.json();
        this.learn(id, reading);
        if (this.failed === id) this.failed = null;
        if (!this.failed) warn(reading.warning ?? "");
      } catch (error) {
        outcome = "Not saved";
        this.failed = id;
        warn(`The change to ${id} was not saved. ${error.message}`);
      }
      if (!--this.unsaved) $("saved").textContent = outcome;
      this.showInRows(worklist.given.filter((other) => idOf(other) === id));
      worklist.refresh({ stay: true });
      this.showOpen();
      this.showProgress();
    });
  },

  showInRows(rows) {
    for (const row of rows) {
      const answer = this.answers.get(idOf(row));
      row.dataset.progress = answer ? "read" : "unread";
      const className = `badge ${answer?.length ? verdictOf(answer[0]) : "indeterminate"}`;
      row.querySelector(".reading").replaceChildren(answer ? element("span", { className }, answer.join(" + ") || "unsure") : "");
    }
  },

  showProgress() {
    const read = worklist.given.filter((row) => row.dataset.progress === "read").length;
    $("progress").textContent = `${formatted(read)} of ${formatted(worklist.given.length)} read.`;
  },

  showOpen() {
    if (!worklist.open) return;
    const { answer, comment, marks } = this.of(idOf(worklist.open));
    for (const button of choices) button.setAttribute("aria-pressed", Boolean(answer?.includes(button.value)));
    $("unsure").setAttribute("aria-pressed", answer?.length === 0);
    if (document.activeElement !== $("comment")) $("comment").value = comment;
    $("marks-panel").hidden = !canMark();
    for (const [name, label] of [["finding", 1], ["clear", 0]]) {
      const slices = canMark() ? Object.keys(marks).filter((slice) => marks[slice] === label) : [];
      const place = (slice) => (viewer.view.slices.length === viewer.view.count ? Number(slice) : viewer.indexOf(slice));
      $(`${name}-marks`).setAttribute("d", slices.map((slice) => viewer.bar(place(slice), 0, 0.2)).join(""));
    }
    this.showSlice();
  },

  showSlice() {
    const mark = viewer.view ? this.of(idOf(worklist.open)).marks[viewer.slice] : undefined;
    $("mark-finding").setAttribute("aria-pressed", mark === 1);
    $("mark-clear").setAttribute("aria-pressed", mark === 0);
    $("slice-mark").textContent = ["Marked clear", "Marked: finding"][mark] ?? "";
    $("stage").dataset.mark = mark ?? "";
  },
};

// A slide's one picture is no tile.
const canMark = () => Boolean(viewer.view) && !(viewer.view.slices.length === 1 && viewer.view.count > 1);

function choose(name) {
  readings.save(({ answer }) => {
    const others = (answer ?? []).filter((other) => other !== name);
    const kept = takesSeveral && verdictOf(name) !== "negative" ? others.filter((other) => verdictOf(other) !== "negative") : [];
    const next = answer?.includes(name) ? kept : [...kept, name];
    return { answer: next.length ? next : null };
  });
}

function mark(label) {
  if (!canMark()) return;
  const { slice } = viewer;
  readings.save(({ marks }) => ({ marks: { [slice]: marks[slice] === label ? null : label } }));
}

// If no slice is unmarked, the clear marks are taken back.
function markRestClear() {
  if (!canMark()) return;
  const slices = [...Array(viewer.view.count).keys()];
  readings.save(({ marks }) => {
    const unmarked = slices.filter((slice) => marks[slice] === undefined);
    const changed = unmarked.length ? unmarked : slices.filter((slice) => marks[slice] === 0);
    return { marks: Object.fromEntries(changed.map((slice) => [slice, unmarked.length ? 0 : null])) };
  });
}

function openNextUnread() {
  const { matching, open } = worklist;
  const start = matching.indexOf(open) + 1;
  const next = [...matching.slice(start), ...matching.slice(0, start)].find((row) => row !== open && row.dataset.progress === "unread");
  if (next) worklist.select(matching.indexOf(next));
  else readings.saving.then(() => ($("saved").textContent = "No other is unread"));
}

// Neither a key that is held down, nor Space after a click, may switch a reading off again.
function bind(button, key, action) {
  button.onclick = (event) => {
    if (event.detail) button.blur();
    action();
  };
  keys[key] = (event) => event.repeat || action();
}

for (const button of choices) bind(button, button.dataset.key, () => choose(button.value));
bind($("unsure"), "u", () => readings.save(({ answer }) => ({ answer: answer?.length === 0 ? null : [] })));
bind($("mark-finding"), "m", () => mark(1));
bind($("mark-clear"), "x", () => mark(0));
bind($("rest-clear"), "a", markRestClear);
bind($("next-unread"), "n", openNextUnread);
keys.c = () => $("comment").focus();
$("comment").onfocus = ({ target }) => (target.row = worklist.open);
$("comment").onchange = ({ target: { value, row } }) => readings.save(() => ({ comment: value }), row);
viewer.onSlice.push(() => readings.showSlice());
window.onbeforeunload = (event) => {
  $("comment").blur();
  if (readings.unsaved) event.preventDefault();
};
