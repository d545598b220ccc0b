const chartSpecs = JSON.parse(document.getElementById("chart-specs").textContent);
const selectedRows = new Set();
const views = new Map(); // by figure

// `ast` has Vega interpret its expressions, since this page may not evaluate text as code.
const options = { actions: false, renderer: "svg", ast: true, tooltip: { theme: "custom" } };

async function renderFigure(figure) {
  if (figure.dataset.state || figure.closest("details:not([open])")) return;
  figure.dataset.state = "drawing";
  const { view } = await vegaEmbed(figure.querySelector(".drawing"), chartSpecs[figure.id].spec, options);
  if (figure.querySelector(".legend")) {
    views.set(figure, view);
    await applySelection(figure);
  }
  figure.dataset.state = "drawn";
}

async function renderAllFigures() {
  for (const figure of document.querySelectorAll("figure")) {
    await renderFigure(figure);
    await new Promise((resolve) => setTimeout(resolve)); // yield, so that the page stays responsive
  }
}

// Highlight the selected rows, and extend the y axis to include any that it clips.
function applySelection(figure) {
  const buttons = [...figure.querySelectorAll(".legend button")];
  buttons.forEach((button) => button.setAttribute("aria-pressed", selectedRows.has(button.value)));
  figure.querySelector("[name=all]").hidden = selectedRows.size === 0;
  const names = buttons.map((button) => button.value).filter((name) => selectedRows.has(name));
  const { domain, extents } = chartSpecs[figure.id];
  const maxima = extents.filter(([name]) => selectedRows.has(name)).map(([, [, maximum]]) => maximum);
  const yDomain = [domain[0], Math.max(domain[1], ...maxima)];
  return views.get(figure).signal("picked", names).signal("y_domain", yDomain).runAsync();
}

// The zoom buttons dispatch wheel and double-click events, for keyboard and touch users.
function zoom(figure, direction) {
  const area = figure.querySelector(".drawing .role-frame > g > .background");
  const box = area.getBoundingClientRect();
  const center = { bubbles: true, clientX: box.x + box.width / 2, clientY: box.y + box.height / 2 };
  const wheel = { ...center, ctrlKey: true, deltaY: direction === "in" ? -400 : 400 };
  area.dispatchEvent(direction === "reset" ? new MouseEvent("dblclick", center) : new WheelEvent("wheel", wheel));
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("figure button");
  if (!button) return;
  if (button.name && button.name !== "all") return zoom(button.closest("figure"), button.name);
  if (button.name === "all") selectedRows.clear();
  else if (!selectedRows.delete(button.value)) selectedRows.add(button.value);
  for (const figure of views.keys()) applySelection(figure);
});
document.addEventListener("toggle", renderAllFigures, true);
renderAllFigures();
