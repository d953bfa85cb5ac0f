/** Gives the element that the address names, and the settings after its "?". */
function readAddress() {
  const [id, query] = location.hash.slice(1).split("?");
  return { target: document.getElementById(decodeURIComponent(id)), query: new URLSearchParams(query) };
}

/** Unfolds all that hides an element, and scrolls to it. */
function reveal(element) {
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.open = true;
  }
  element.scrollIntoView();
}

function setUpPage() {
  const galleries = new Map(
    [...document.querySelectorAll(".gallery:has(form)")].map((own) => [own, new Gallery(own)]),
  );

  function followAddress() {
    const { target, query } = readAddress();
    if (!target) return;
    // A link to one mistake opens it over the page, so the reader keeps their place.
    if (!query.has("open")) reveal(target);
    galleries.get(target)?.follow(query);
  }

  for (const link of document.querySelectorAll("a[data-query]")) {
    link.setAttribute("href", `${link.getAttribute("href")}?${link.dataset.query}`);
  }
  for (const link of document.querySelectorAll("a[href^='#']")) {
    // A link to the present address raises no event of its own.
    link.addEventListener("click", () => link.getAttribute("href") === location.hash && followAddress());
  }
  addEventListener("hashchange", followAddress);
  followAddress();

  // A printed page is signed and filed, so nothing may stay folded.
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open])")];
    for (const fold of folded) fold.open = true;
  });
  addEventListener("afterprint", () => {
    for (const fold of folded) fold.open = false;
  });

  document.querySelectorAll(".sweep").forEach(setUpSweep);
}

setUpPage();
