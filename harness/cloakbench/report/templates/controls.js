// Filters, sorting and enlarged pictures. Without this script, everything is simply shown.

const filters = document.querySelector(".filters");
if (filters) {
  const apply = () => {
    for (const item of document.querySelectorAll("[data-dataset]")) {
      item.hidden = [...filters.elements].some(({ value, dataset: { filter, search } }) => {
        const wanted = value.toLowerCase().split(/[\s,]+/).filter(Boolean);
        const matches = (word) => (search ? item.dataset[search].includes(word) : item.dataset[filter] === word);
        return wanted.length > 0 && !wanted.some(matches);
      });
    }
  };
  filters.hidden = false;
  filters.addEventListener("input", apply);
  filters.addEventListener("submit", (event) => event.preventDefault());
  apply();
}

for (const table of document.querySelectorAll(".sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  for (const [column, heading] of headings.entries()) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const reversed = { ascending: "descending", descending: "ascending" };
      const direction = reversed[heading.ariaSort] ?? heading.dataset.first ?? "ascending";
      const sign = direction === "ascending" ? 1 : -1;
      const rows = [...table.tBodies[0].rows].sort((one, other) => {
        const [a, b] = [one, other].map((row) => row.cells[column]);
        if (a.dataset.value === undefined) return sign * a.textContent.trim().localeCompare(b.textContent.trim());
        const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value));
        return isNaN(x) - isNaN(y) || sign * (x - y) || 0; // what has no value stays last
      });
      table.tBodies[0].append(...rows);
      table.classList.add("sorted");
      for (const other of headings) other.ariaSort = other === heading ? direction : null;
    });
  }
}

const dialog = document.querySelector("dialog");
for (const picture of dialog ? document.querySelectorAll(".strip img") : []) {
  picture.parentElement.addEventListener("click", (event) => {
    event.preventDefault();
    Object.assign(dialog.querySelector("img"), { src: picture.src, alt: picture.alt });
    dialog.showModal();
  });
}
dialog?.addEventListener("click", () => dialog.close());
