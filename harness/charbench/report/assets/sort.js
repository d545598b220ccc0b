const table = document.getElementById("results");
const ties = JSON.parse(document.getElementById("ties").textContent);
const headings = [...table.tHead.rows[0].cells];
headings.forEach((heading, column) => {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[column].dataset.key);
      // A row without a value comes last in either direction.
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return sign * (isNaN(a - b) ? a.localeCompare(b, undefined, { numeric: true }) : a - b);
    });
    table.tBodies[0].append(...rows);
    rows.forEach((row, index) => updateTieMarker(row, rows[index - 1]));
  });
  // Browsers treat a heading that the sticky column covers as visible, so scroll it into view.
  heading.addEventListener("focusin", () => {
    if (column === 0) return;
    table.parentElement.style.scrollPaddingLeft = `${headings[0].offsetWidth}px`;
    heading.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
});

// A tie marker refers to the previous row, so it depends on the sort order.
function updateTieMarker(row, previousRow) {
  const pair = [row, previousRow].map((element) => Number(element?.dataset.index)).sort((a, b) => a - b);
  row.querySelector(".mark").textContent = ties[pair] ? ` ${ties[pair]}` : "";
}
