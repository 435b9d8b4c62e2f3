// Filter and sort the species table. The filter also applies to the galleries.
const searchInputs = document.querySelectorAll("input[type=search]");
const tableBody = document.querySelector("#species tbody");
const headers = [...document.querySelectorAll("#species th")];
const collator = new Intl.Collator("en", { numeric: true });
// Letters that Unicode normalization does not decompose. The hybrid sign is typed as x.
const REPLACEMENTS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", ı: "i", "×": " x " };

function normalizeText(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{Mn}'’ʻ]/gu, "")
    .replace(/[^ -~]/gu, (letter) => REPLACEMENTS[letter] ?? letter);
}

function filterSpecies(query) {
  const words = normalizeText(query).split(/[\s_-]+/);
  for (const element of document.querySelectorAll("[data-search]")) {
    const text = normalizeText(element.dataset.search);
    element.hidden = !words.every((word) => text.includes(word));
  }
  for (const input of searchInputs) {
    if (input.value !== query) input.value = query;
    const elements = [...input.closest("section").querySelectorAll("[data-search]")];
    const matchCount = elements.filter((element) => !element.hidden).length;
    input.nextElementSibling.value = `${query && `${matchCount} of `}${elements.length} species`;
  }
}

// Sort by the column of `header`, or reverse its order. Empty cells are always last.
function sortRows(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of headers) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = header.matches(".number") ? (first, second) => first - second : collator.compare;
  const entries = [...tableBody.rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    return { row, key: cell.dataset.value ?? cell.textContent };
  });
  entries.sort((a, b) => !a.key - !b.key || sign * compare(a.key, b.key));
  tableBody.append(...entries.map((entry) => entry.row));
}

for (const input of searchInputs) input.addEventListener("input", () => filterSpecies(input.value));
filterSpecies("");
for (const header of headers) header.addEventListener("click", () => sortRows(header));
addEventListener("click", (event) => {
  const target = document.getElementById(event.target.closest("a.species")?.hash.slice(1));
  if (target?.hidden) filterSpecies("");
});
