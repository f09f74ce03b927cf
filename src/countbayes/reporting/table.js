// Sorts, searches and pages the league table. Without scripts, the page shows it whole.
for (const league of document.querySelectorAll(".league")) {
  const PAGE = 100;
  const body = league.querySelector("tbody");
  const headers = [...league.querySelectorAll("th")];
  const [search, onlyFlagged] = league.querySelectorAll("input");
  const status = league.querySelector("output");
  const more = league.querySelector(".more");
  const collator = new Intl.Collator(undefined, { numeric: true, sensitivity: "base" });
  const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const original = [...body.rows];
  const names = new Map(original.map((row) => [row, folded(row.cells[0].textContent)]));
  let rows = original;
  let limit = PAGE;

  const show = () => {
    const words = folded(search.value).split(/\s+/);
    const matches = rows.filter(
      (row) =>
        (row.className || !onlyFlagged.checked) &&
        words.every((word) => names.get(row).includes(word)),
    );
    body.replaceChildren();
    for (const row of matches.slice(0, limit)) body.append(row);
    const [shown, found] = [body.rows.length, matches.length].map((n) => n.toLocaleString("en"));
    status.value = `Showing ${shown} of ${found}`;
    more.hidden = matches.length <= limit;
  };

  const asNumber = (text) =>
    parseFloat(text.replace(/[,>]/g, "").replace("−", "-").replace("∞", "Infinity")) +
    (text.startsWith(">") ? 0.01 : 0);

  const sortBy = (header, column) => {
    const isText = header.classList.contains("text");
    const state = header.getAttribute("aria-sort");
    // Names and ranks start from the first, and other numbers from the highest.
    const ascending = state ? state === "descending" : isText || column === 1;
    const keyed = original.map((row) => {
      const text = row.cells[column].textContent;
      return { row, key: isText ? text : asNumber(text) };
    });
    const isBlank = ({ key }) => key === "" || Number.isNaN(key);
    const compare = isText ? collator.compare : (a, b) => (a > b) - (a < b);
    const filled = keyed.filter((entry) => !isBlank(entry));
    // Rows arrive from the highest estimate down, which settles ties between rounded numbers.
    if (ascending && !isText) filled.reverse();
    filled.sort((a, b) => (ascending ? 1 : -1) * compare(a.key, b.key));
    rows = [...filled, ...keyed.filter(isBlank)].map(({ row }) => row);
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    show();
  };

  const showUpTo = (count) => {
    limit = count;
    show();
  };

  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortBy(header, column));
    header.append(button);
  });
  search.addEventListener("input", show);
  onlyFlagged.addEventListener("change", show);
  more.addEventListener("click", () => showUpTo(Infinity));
  addEventListener("beforeprint", () => showUpTo(Infinity));
  league.querySelector(".controls").hidden = false;
  show();
}
