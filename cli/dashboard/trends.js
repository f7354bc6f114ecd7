// The charts, from the samples of Redis's stream `history`.

import { Chart } from "./chart.js";
import { $, choice } from "./dom.js";
import { amount, duration } from "./format.js";

const KEPT_MS = 3600e3;
const GAP_MS = 20e3; // no scheduler took samples for so long
const MAX_POINTS = 120;

// Each rate is the sum of these counters.
const RATES = {
  completed: ["completed"],
  stopped: ["timed_out", "cancelled"],
  rejected: ["rejected"],
  failed: ["failed", "lost"],
};

const throughput = new Chart($("#throughput"), { label: "Throughput", format: amount, minStep: 0.25 });
const latency = new Chart($("#latency"), { label: "Latency", format: duration, minStep: 1 });
const backlog = new Chart($("#backlog"), { label: "Backlog", format: amount, minStep: 1 });
const minutes = choice($("#range"), draw);
const phase = choice($("#phase"), draw);

let samples = [];
let nowMs;

// One point for several samples: the rates since the sample `before`, and the peaks of the rest.
function pointOf(before, group) {
  const point = { followsGap: group[0].at_ms - before.at_ms > GAP_MS };
  for (const sample of group) {
    for (const [name, value] of Object.entries(sample)) point[name] = Math.max(point[name] ?? 0, value);
  }
  const gain = (sum, counter) => sum + Math.max(point[counter] - before[counter], 0);
  for (const [name, counters] of Object.entries(RATES)) {
    point[`${name}_rate`] = (1000 * counters.reduce(gain, 0)) / (point.at_ms - before.at_ms);
  }
  return point;
}

function pointsSince(fromMs) {
  const slotOf = (sample) => Math.floor((sample.at_ms * MAX_POINTS) / (nowMs - fromMs));
  const points = [];
  for (let first = 1, end; first < samples.length; first = end) {
    for (end = first + 1; samples[end] && slotOf(samples[end]) === slotOf(samples[first]); ) end++;
    points.push(pointOf(samples[first - 1], samples.slice(first, end)));
  }
  return points.filter((point) => point.at_ms >= fromMs);
}

function draw() {
  if (!nowMs) return;
  const fromMs = nowMs - minutes() * 60e3;
  const points = pointsSince(fromMs);
  const show = (chart, ...rows) => {
    const series = rows.map(([name, tone, field]) => ({ name, tone, field }));
    chart.show({ points, series, fromMs, toMs: nowMs });
  };
  show(
    throughput,
    ["completed", "ok", "completed_rate"],
    ["stopped", "plain", "stopped_rate"],
    ["rejected", "warning", "rejected_rate"],
    ["failed", "critical", "failed_rate"],
  );
  show(
    latency,
    ["median", "teal", `${phase()}_p50_ms`],
    ["p95", "accent", `${phase()}_p95_ms`],
    ["p99", "violet", `${phase()}_p99_ms`],
  );
  show(backlog, ["running", "teal", "running"], ["queued", "accent", "queued"], ["lag", "violet", "lag"]);
}

// The server need send only the samples after this time.
export const latestSampleMs = () => samples.at(-1)?.at_ms ?? 0;

export function showTrends(fleet) {
  nowMs = fleet.now_ms;
  samples = [...samples, ...fleet.history].filter((sample) => sample.at_ms > nowMs - KEPT_MS);
  draw();
}
