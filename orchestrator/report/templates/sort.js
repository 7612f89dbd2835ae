"use strict";
const collator = new Intl.Collator("en", { numeric: true });

// Unknown cells stay last, whichever way the column runs.
function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const body = heading.closest("table").tBodies[0];
  const keyed = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, unknown: cell.classList.contains("unknown"), value: cell.dataset.value, text: cell.textContent };
  });
  keyed.sort((a, b) => a.unknown - b.unknown || sign * (a.value && b.value ? a.value - b.value : collator.compare(a.text, b.text)));
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest("table.sortable thead th");
  if (heading) sortBy(heading);
});

// Paper can't unfold.
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((details) => (details.open = true)));
