const PAGE = 36;
const WAIVER_HEADER = ["image", "class", "mistake", "x1", "y1", "x2", "y2", "reason"];

/** The mistakes of one spec: their filters, their addresses, and the ticks that become waivers. */
class Gallery {
  constructor(section) {
    this.section = section;
    this.data = JSON.parse(section.querySelector("script").textContent);
    this.figures = [...section.querySelectorAll(".exhibits figure")];
    this.filters = [...section.querySelectorAll(".filters [name]")];
    this.more = section.querySelector(".more");
    this.viewer = new Viewer(this);

    for (const form of section.querySelectorAll("form")) {
      form.addEventListener("submit", (event) => event.preventDefault());
    }
    for (const filter of this.filters) filter.addEventListener("input", () => this.filtersChanged());
    section.querySelector(".clear").addEventListener("click", () => {
      for (const filter of this.filters) filter.value = "";
      this.filtersChanged();
    });
    this.more.addEventListener("click", () => this.showMore());
    for (const figure of this.figures) {
      figure.querySelector("button").addEventListener("click", () => this.viewer.open(figure));
      figure.querySelector("input").addEventListener("change", () => this.ticksChanged());
    }
    section.querySelector(".waive").addEventListener("submit", () => this.downloadWaivers());
    for (const control of section.querySelectorAll(".needs-script")) control.hidden = false;
    this.show(PAGE);
  }

  figure(number) {
    return this.figures.find((figure) => figure.dataset.number === String(number));
  }

  /** Takes the filters, and the mistake to open, from an address. */
  follow(query) {
    for (const filter of this.filters) filter.value = query.get(filter.name) ?? "";
    this.show(PAGE);
    const figure = this.figure(query.get("open"));
    if (figure) this.viewer.open(figure, query.get("strip"));
    else this.viewer.dialog.close();
  }

  /** Writes the filters into the address, so that it can be reloaded or sent to someone. */
  remember(more = {}) {
    const chosen = this.filters.filter(({ value }) => value).map(({ name, value }) => [name, value]);
    const query = new URLSearchParams([...chosen, ...Object.entries(more)]);
    history.replaceState(null, "", `#${this.section.id}?${query}`);
  }

  filtersChanged() {
    this.show(PAGE);
    this.remember();
    if (this.section.getBoundingClientRect().top < 0) this.section.scrollIntoView();
  }

  show(most) {
    const chosen = this.filters.filter(({ name, value }) => value && name !== "image");
    const fits = (tags) => chosen.every(({ name, value }) => tags[name].split(" ").includes(value));
    const sought = this.section.querySelector("[name=image]").value.trim().toLowerCase();
    const isSought = (figure) => figure.querySelector("code").textContent.toLowerCase().includes(sought);
    this.matching = this.figures.filter((figure) => fits(figure.dataset) && isSought(figure));
    const shown = new Set(this.matching.slice(0, most));
    for (const figure of this.figures) figure.classList.toggle("filtered", !shown.has(figure));
    this.more.hidden = shown.size === this.matching.length;

    const counted = this.data.counts.filter(fits).reduce((sum, { total }) => sum + total, 0);
    const total = sought || !this.data.counts.length ? null : counted;
    this.section.querySelector(".filters output").textContent = counter(shown.size, this.matching.length, total);
  }

  showMore() {
    const next = this.matching.findIndex((figure) => figure.classList.contains("filtered"));
    this.show(next + 2 * PAGE);
    // The button may now be gone, and a keyboard's focus with it.
    this.matching[next].querySelector("button").focus({ preventScroll: true });
  }

  get ticked() {
    return this.figures.filter((figure) => figure.querySelector("input").checked);
  }

  ticksChanged() {
    const form = this.section.querySelector(".waive");
    form.hidden = !this.ticked.length;
    form.querySelector("output").textContent = `${this.ticked.length} ticked`;
  }

  downloadWaivers() {
    // An apostrophe keeps a spreadsheet from running the text, and a waiver is read without it.
    const reason = this.section.querySelector("[name=reason]").value.trim().replace(/^(?=['\s]*[-=+@])/, "'");
    const rows = this.ticked.map((figure) => [...this.data.exhibits[figure.dataset.number].waiver, reason]);
    const quoted = (cell) => (/[",;\s]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
    const lines = [WAIVER_HEADER, ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
    link.download = "new-waivers.csv";
    link.click();
  }
}

/** Words how many mistakes are in view. `total` is null where only those on the page are known. */
function counter(shown, onPage, total) {
  const [first, second, third] = [shown, onPage, total ?? 0].map((count) => count.toLocaleString("en"));
  if (total === null) return `Showing ${first} of the ${second} on this page`;
  return `Showing ${first} of ${third}${onPage < total ? `; this page holds ${second}` : ""}`;
}
