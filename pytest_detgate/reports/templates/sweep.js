/** Lets a chart's slider, or the pointer on the chart, show both models at another score. */
function setUpSweep(sweep) {
  const data = JSON.parse(sweep.querySelector("script").textContent);
  const plot = sweep.closest("figure").querySelector(".plot");
  const slider = sweep.querySelector("input");

  function show() {
    const at = slider.valueAsNumber;
    sweep.querySelector("output").textContent = data.scores[at];
    slider.ariaValueText = data.scores[at];
    for (const row of sweep.querySelectorAll("[data-model]")) {
      const point = data[row.dataset.model][at];
      row.cells[1].textContent = point?.misses.toLocaleString("en") ?? "not known";
      row.cells[2].textContent = point?.false_positives.toLocaleString("en") ?? "not known";
      const cursor = plot.querySelector(`.cursor.${row.dataset.model}`);
      cursor.setAttribute("transform", point ? `translate(${point.x} ${point.y})` : "scale(0)");
    }
    sweep.querySelectorAll("[data-gate]").forEach((row, gate) => {
      const passes = data.gates[gate][at];
      row.className = passes ? "passed" : "failed";
      row.cells[1].textContent = passes ? "passes" : "fails";
    });
  }

  plot.addEventListener("pointermove", (event) => {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    const distances = data.candidate.map(({ x, y }) => Math.hypot(x - pointer.x, y - pointer.y));
    slider.value = distances.indexOf(Math.min(...distances));
    show();
  });
  slider.addEventListener("input", show);
  sweep.hidden = false;
  show();
}
