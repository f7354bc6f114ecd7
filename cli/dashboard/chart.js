// A chart of lines over time. Its legend has the latest values, or those under the pointer.

import { html, svg, update } from "./dom.js";
import { timeOfDay } from "./format.js";

const MARGIN = { left: 46, right: 6, top: 8, bottom: 20 };
const CHAR_WIDTH = 7; // the widest character of a label, in pixels
const Y_STEPS = 4;
const X_STEPS = 5;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= value);
}

// The segments in which a series has values, as lists of [x, y].
function segments(points, project) {
  const all = [[]];
  for (const point of points) {
    const position = project(point);
    if (!position || point.followsGap) all.push([]);
    if (position) all.at(-1).push(position.map((number) => number.toFixed(1)));
  }
  return all.filter((segment) => segment.length);
}

export class Chart {
  // `minStep` keeps the scale of a quiet fleet from magnifying noise.
  constructor(card, { label, format, minStep }) {
    Object.assign(this, { format, minStep });
    this.plot = svg("svg", { class: "plot", role: "img", "aria-label": label });
    this.legend = html("ul", { class: "legend" });
    card.append(this.plot, this.legend);
    const point = (x) => {
      this.pointerX = x;
      this.draw();
    };
    const left = () => this.plot.getBoundingClientRect().left;
    this.plot.addEventListener("pointermove", (event) => point(event.clientX - left()));
    this.plot.addEventListener("pointerleave", () => point(undefined));
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  // Each of `series` has a `name`, a `tone`, and the `field` of the points that it shows.
  show(data) {
    this.data = data;
    this.draw();
  }

  draw() {
    if (!this.data) return;
    const { points, series, fromMs, toMs } = this.data;
    const { width, height } = this.plot.getBoundingClientRect();
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const values = points.flatMap((point) => series.map(({ field }) => point[field] ?? 0));
    const step = roundUp(Math.max(Math.max(...values) / Y_STEPS, this.minStep));
    const labels = Array.from({ length: Y_STEPS + 1 }, (_, n) => (n ? this.format(n * step) : "0"));
    const left = Math.max(MARGIN.left, ...labels.map((text) => 6 + text.length * CHAR_WIDTH));
    const x = (ms) => left + ((right - left) * (ms - fromMs)) / (toMs - fromMs);
    const y = (value) => bottom - ((bottom - MARGIN.top) * value) / (step * Y_STEPS);

    const shapes = [];
    for (let n = 0; n <= Y_STEPS; n++) {
      const level = Math.round(y(n * step)) + 0.5;
      const label = { x: left - 6, y: level + 3, "text-anchor": "end" };
      shapes.push(svg("path", { class: "grid", d: `M${left},${level}H${right}` }));
      shapes.push(svg("text", label, labels[n]));
    }
    const tickMs = (toMs - fromMs) / X_STEPS;
    for (let ms = Math.ceil(fromMs / tickMs) * tickMs; x(ms) < right - 10; ms += tickMs) {
      const label = { x: x(ms), y: height - 4, "text-anchor": "middle" };
      shapes.push(svg("text", label, timeOfDay(ms).slice(0, 5)));
    }
    for (const { field, tone } of series.toReversed()) {
      if (field !== series[0].field && !points.some((point) => point[field])) continue;
      const project = (point) => point[field] !== undefined && [x(point.at_ms), y(point[field])];
      for (const segment of segments(points, project)) {
        const line = `M${segment.join("L")}h0`;
        const kind = segment.length > 1 ? "line" : "line lone";
        shapes.push(svg("path", { class: "area", tone, d: `${line}V${bottom}H${segment[0][0]}` }));
        shapes.push(svg("path", { class: kind, tone, d: line }));
      }
    }

    const distance = (point) => Math.abs(x(point.at_ms) - this.pointerX);
    const pointed =
      this.pointerX !== undefined && points.toSorted((a, b) => distance(a) - distance(b))[0];
    if (pointed) {
      shapes.push(svg("path", { class: "cursor", d: `M${x(pointed.at_ms)},0V${bottom}` }));
      shapes.push(svg("text", { x: right, y: 20, "text-anchor": "end" }, timeOfDay(pointed.at_ms)));
    }
    this.plot.replaceChildren(...shapes);
    this.drawLegend(pointed || points.at(-1) || {});
  }

  drawLegend(point) {
    const entry = ({ name, tone, field }) => {
      const value = point[field] === undefined ? "–" : this.format(point[field]);
      return html("li", { class: "dot", tone }, name, html("b", {}, value));
    };
    update(this.legend, this.data.series.map(entry));
  }
}
