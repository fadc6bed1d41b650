import { byId, clock, element, empty, number, show } from "./page.js";

const SLOTS = 150;
const HEIGHT = 138;
const LEFT = 38;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const refusedIn = (sample) => sum(Object.values(sample.refused));

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

function traffic({ samples, seconds, width }) {
  const rates = samples.map((sample) => ({
    refused: refusedIn(sample) / seconds,
    failed: sample.failed / seconds,
    allowed: sample.allowed / seconds,
  }));
  const top = roundUp(Math.max(1, ...rates.map((rate) => sum(Object.values(rate)))));
  const y = (rate) => HEIGHT * (1 - rate / top);
  const step = Math.max(1, (width - LEFT) / SLOTS);
  const grid = [0, top / 2, top].flatMap((rate) => [
    shape("line", { x1: LEFT, x2: width, y1: y(rate), y2: y(rate) }),
    shape("text", { x: LEFT - 7, y: y(rate) + 4, "text-anchor": "end" }, number(rate)),
  ]);
  const ticks = [5, 4, 3, 2, 1, 0].map((minutes) => {
    const place = { x: width - (minutes * 60 * step) / seconds, y: HEIGHT + 18, "text-anchor": minutes ? "middle" : "end" };
    return shape("text", place, minutes ? `${minutes} min ago` : "now");
  });
  const bars = rates.map((rate, index) => {
    const x = width - (rates.length - index) * step;
    const words = Object.entries(rate).map(([verdict, value]) => `${number(value)} ${verdict}`);
    const bar = shape("g", {}, shape("title", {}, `${clock(samples[index].until)}: ${words.join(", ")}`));
    let below = 0;
    for (const [verdict, value] of Object.entries(rate)) {
      below += value;
      bar.append(shape("rect", { class: verdict, x, y: y(below), width: step * 0.75, height: HEIGHT - y(value) }));
    }
    return bar;
  });
  return shape("svg", { role: "img", "aria-label": "Statements a second" }, ...grid, ...ticks, ...bars);
}

function refusals(causes) {
  if (causes.length === 0) return empty("Nothing was refused");
  return causes.map(([code, count]) => {
    const bar = element("div");
    bar.style.width = `${Math.max(1, (100 * count) / causes[0][1])}%`;
    return element("div.bar", element("code", code), element("span", number(count)), bar);
  });
}

export function drawCharts({ traffic: samples, sample_seconds: seconds }) {
  show("traffic", { samples, seconds, width: byId("traffic").clientWidth }, traffic);
  const causes = new Map();
  for (const [code, count] of samples.flatMap((sample) => Object.entries(sample.refused))) {
    causes.set(code, (causes.get(code) ?? 0) + count);
  }
  show("refusals", [...causes].sort((a, b) => b[1] - a[1]).slice(0, 5), refusals);
}
