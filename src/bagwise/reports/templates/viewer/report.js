// The report: each view is inside the page, or in a script beside it.

worklist.load = (row, slice) => {
  const { view, verdict, top } = row.dataset;
  if ($(view)) return viewer.show(JSON.parse($(view).textContent), slice);
  if (verdict === "refused") return viewer.say("There are no pictures without a result.");
  if (!view.endsWith(".js")) return viewer.say(`Top ${part}s: ${top}. All scores are in slices.csv.`);
  viewer.say("Loading…");
  const script = element("script", { src: view, row, slice });
  script.onload = () => script.remove();
  script.onerror = () => {
    if (row === worklist.open) viewer.say("The pictures are missing. Keep the folder “pictures” beside this page.");
  };
  document.head.append(script);
};

// Called by each file in the folder of pictures. A late one must not show under another's name.
function showView(view) {
  const { row, slice } = document.currentScript;
  if (row === worklist.open) viewer.show(view, slice);
}

worklist.setRows([...list.rows]);
