"use strict";

const PAGE = 36;

function setUpGallery(gallery) {
  const form = gallery.querySelector("form");
  const selects = [...form.querySelectorAll("select")];
  const figures = [...gallery.querySelectorAll(".exhibits figure")];
  const more = gallery.querySelector(".more");
  let matching = [];

  function show(most) {
    const chosen = selects.filter((select) => select.value);
    matching = figures.filter((figure) =>
      chosen.every((select) => figure.dataset[select.name].split(" ").includes(select.value)),
    );
    const shown = new Set(matching.slice(0, most));
    for (const figure of figures) figure.hidden = !shown.has(figure);
    more.hidden = shown.size === matching.length;
    form.querySelector("output").textContent = matching.length
      ? `Showing ${shown.size} of ${matching.length}`
      : "None on this page match";
  }

  function choose(choices) {
    for (const select of selects) select.value = choices[select.name] ?? "";
    show(PAGE);
  }

  for (const select of selects) select.addEventListener("change", () => show(PAGE));
  form.querySelector("button").addEventListener("click", () => choose({}));
  more.addEventListener("click", () => {
    const next = matching.findIndex((figure) => figure.hidden);
    show(next + 2 * PAGE);
    // The button may now be gone, and a keyboard's focus with it.
    matching[next].tabIndex = -1;
    matching[next].focus({ preventScroll: true });
  });
  for (const link of document.querySelectorAll(`[data-choices][href="#${gallery.id}"]`)) {
    link.addEventListener("click", () => choose(JSON.parse(link.dataset.choices)));
  }
  form.querySelector(".filters").hidden = false;
  show(PAGE);
}

document.querySelectorAll(".gallery:has(form)").forEach(setUpGallery);
