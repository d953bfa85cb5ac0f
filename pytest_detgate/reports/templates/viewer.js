const MOST_ZOOM = 128;

function svgElement(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

/** Shows one mistake on its whole image, with zoom, and steps through the others. */
class Viewer {
  constructor(gallery) {
    this.gallery = gallery;
    this.dialog = gallery.section.querySelector("dialog");
    this.stage = this.dialog.querySelector(".stage");
    this.tick = this.dialog.querySelector("input");

    const actions = {
      ArrowLeft: () => this.step(-1),
      ArrowRight: () => this.step(1),
      "+": () => this.zoomBy(2),
      "=": () => this.zoomBy(2),
      "-": () => this.zoomBy(0.5),
      0: () => this.zoomBy(0),
      Escape: () => this.dialog.close(),
    };
    this.dialog.addEventListener("keydown", (event) => {
      if (!(event.ctrlKey || event.metaKey || event.altKey)) actions[event.key]?.();
    });
    for (const button of this.dialog.querySelectorAll("[data-key]")) {
      button.addEventListener("click", actions[button.dataset.key]);
    }
    this.dialog.addEventListener("close", () => {
      if (readAddress().target === gallery.section) gallery.remember();
    });
    this.tick.addEventListener("change", () => this.figure.querySelector("input").click());
    this.stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(event.deltaY < 0 ? 1.25 : 0.8);
    });
    this.stage.addEventListener("pointermove", (event) => event.buttons && this.drag(event));
  }

  /** Opens a mistake. With the number of a strip, next and previous stay within that span. */
  open(figure, stripNumber = null) {
    const { data } = this.gallery;
    const strip = data.strips[stripNumber];
    const exhibit = data.exhibits[figure.dataset.number];
    Object.assign(this, { figure, stripNumber, image: data.images[exhibit.whole], spot: exhibit.spot });
    this.series = strip ? strip.exhibits.map((number) => this.gallery.figure(number)) : this.gallery.matching;

    const place = `${this.series.indexOf(figure) + 1} of ${this.series.length}`;
    this.dialog.querySelector("h3").textContent = strip ? `${strip.title}: ${place}` : `Mistake ${place}`;
    const copies = [".view", "figcaption"].map((part) => figure.querySelector(part).cloneNode(true));
    this.dialog.querySelector(".about").replaceChildren(...copies);
    this.dialog.querySelector(".strip").replaceChildren(...(strip ? this.series.map((own) => this.thumbnail(own)) : []));
    const leftOut = this.image.boxes_left_out;
    this.dialog.querySelector(".left-out").textContent = leftOut ? `${leftOut} boxes further away are not drawn.` : "";
    this.tick.checked = figure.querySelector("input").checked;
    this.draw();
    this.zoomBy(0);
    if (!this.dialog.open) {
      // A dialog inside a closed fold would stay hidden.
      this.dialog.closest("details")?.setAttribute("open", "");
      this.dialog.showModal();
    }
    if (!this.dialog.contains(document.activeElement)) this.stage.focus();
    this.gallery.remember({ open: figure.dataset.number, ...(strip && { strip: stripNumber }) });
  }

  step(by) {
    const next = this.series[this.series.indexOf(this.figure) + by];
    if (next) this.open(next, this.stripNumber);
  }

  thumbnail(figure) {
    const button = figure.querySelector("button").cloneNode(true);
    button.append(figure.querySelector("code").cloneNode(true));
    button.ariaCurrent = figure === this.figure;
    button.addEventListener("click", () => this.open(figure, this.stripNumber));
    return button;
  }

  draw() {
    const { url, width, height, boxes } = this.image;
    const background = url
      ? svgElement("image", { href: url, width, height, preserveAspectRatio: "none" })
      : svgElement("rect", { class: "blank", width, height });
    const outlines = boxes.map(([role, [x, y, across, down], label]) => {
      const outline = svgElement("rect", { class: `box ${role}`, x, y, width: across, height: down });
      outline.appendChild(svgElement("title", {})).textContent = `${role}: ${label}`;
      return outline;
    });
    const [x, y, across, down] = this.spot;
    const radius = Math.max(Math.hypot(across, down) * 0.75, Math.max(width, height) / 30);
    const ring = svgElement("circle", { class: "spot", cx: x + across / 2, cy: y + down / 2, r: radius });
    this.stage.replaceChildren(background, ...outlines, ring);
  }

  /** Zooms in on the mistake, or on where the reader has dragged to. A factor of 0 shows all. */
  zoomBy(factor) {
    const [x, y, across, down] = this.spot;
    this.zoom = Math.min(Math.max(factor && this.zoom * factor, 1), MOST_ZOOM);
    if (this.zoom === 1) this.centre = [x + across / 2, y + down / 2];
    this.place();
  }

  drag({ movementX, movementY }) {
    const scale = this.stage.getScreenCTM().a;
    this.centre = [this.centre[0] - movementX / scale, this.centre[1] - movementY / scale];
    this.place();
  }

  place() {
    const whole = [this.image.width, this.image.height];
    const sides = whole.map((side) => side / this.zoom);
    const corner = sides.map((side, axis) =>
      Math.min(Math.max(this.centre[axis] - side / 2, 0), whole[axis] - side),
    );
    this.stage.setAttribute("viewBox", [...corner, ...sides].join(" "));
  }
}
