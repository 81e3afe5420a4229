// Sorting and filtering. The pages read the same without them.
const dataRows = (body) => [...body.rows].filter((row) => !row.classList.contains("group"));

for (const table of document.querySelectorAll("table[data-sort]")) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => {
    if (!header.textContent.trim()) return;
    const key = (row) => {
      const text = row.cells[column].dataset.value ?? row.cells[column].textContent.trim();
      return column ? parseFloat(text.replaceAll(",", "")) || 0 : text;
    };
    const sort = () => {
      const was = header.getAttribute("aria-sort");
      const down = was ? was === "ascending" : column > 0;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", down ? "descending" : "ascending");
      const order = (a, b) => (column ? key(a) - key(b) : key(a).localeCompare(key(b))) * (down ? -1 : 1);
      for (const body of table.tBodies) body.append(...dataRows(body).sort(order));
    };
    header.tabIndex = 0;
    header.addEventListener("click", sort);
    header.addEventListener("keydown", (event) => event.key === "Enter" && sort());
  });
}

for (const table of document.querySelectorAll("table[data-filter]")) {
  if (table.rows.length < 12) continue;
  const input = Object.assign(document.createElement("input"), { type: "search" });
  input.placeholder = input.ariaLabel = table.dataset.filter;
  input.addEventListener("input", () => {
    for (const body of table.tBodies) {
      const rows = dataRows(body);
      for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(input.value.toLowerCase());
      body.hidden = rows.every((row) => row.hidden);
    }
  });
  table.before(input);
}

addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((it) => (it.open = true)));
