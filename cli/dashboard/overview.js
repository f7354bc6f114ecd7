// The health banner, the stages of the job pipeline, the daemons, and recent failures.

import { $, badge, faint, html, quoted, sessionsLink, svg, update, updateTable } from "./dom.js";
import { ago, amount, count, counted, duration, splitKey } from "./format.js";

const HEADLINES = {
  ok: "The fleet is healthy",
  warning: "The fleet needs attention",
  critical: "The fleet is in trouble",
};
const MARKS = { ok: "M7.5 12.5l3 3l6-7", warning: "M12 7v6m0 4v0", critical: "M8.5 8.5l7 7m0-7l-7 7" };
const MAX_PROBLEMS = 6;
const NEARLY_FULL = 0.9;

const sum = (daemons, field) => daemons.reduce((total, daemon) => total + (daemon[field] ?? 0), 0);
const aliveOnly = (daemons) => daemons.filter((daemon) => daemon.alive);

// Text between backticks is a command or a setting.
const prose = (text) => text.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));

function showVerdict(tone, headline, details) {
  const mark = svg(
    "svg",
    { viewBox: "0 0 24 24", "aria-hidden": true },
    svg("circle", { cx: 12, cy: 12, r: 11 }),
    svg("path", { d: MARKS[tone] }),
  );
  const words = html("div", {}, html("h2", {}, headline), details);
  update($("#verdict"), html("div", { tone }, mark, words));

  // The tab's icon and title show the health too.
  const colour = getComputedStyle($("#verdict circle")).fill;
  const box = svg("rect", { x: 1, y: 1, width: 14, height: 14, rx: 4, fill: colour });
  const icon = new XMLSerializer().serializeToString(svg("svg", { viewBox: "0 0 16 16" }, box));
  const address = `data:image/svg+xml,${encodeURIComponent(icon)}`;
  if ($("#icon").href !== address) $("#icon").href = address;
  document.title = tone === "ok" ? "boxfleet" : `${headline} · boxfleet`;
}

export const showError = ({ headline, message }) =>
  showVerdict("critical", headline ?? "This page has failed", html("p", {}, prose(message)));

function problemList(problems) {
  const worstFirst = problems.toSorted((a, b) => a.level.localeCompare(b.level));
  const line = ({ level, message }) => html("li", { class: "dot", tone: level }, prose(message));
  const rest = problems.length - MAX_PROBLEMS;
  return html(
    "ul",
    {},
    worstFirst.slice(0, MAX_PROBLEMS).map(line),
    rest > 0 && html("li", { class: "faint" }, `and ${rest} more`),
  );
}

function summary({ gateways, schedulers, workers, sessions, suspended }) {
  const front = gateways.length ? `${counted(gateways.length, "gateway")}, ` : "";
  const daemons = `${front}${counted(schedulers.length, "scheduler")} and ${counted(workers.length, "worker")}`;
  const suspendedNote = suspended.length ? ` Suspended tenants: ${suspended.join(", ")}.` : "";
  const noFailures = "No job has failed in the last minute.";
  return html("p", {}, `${daemons} serve ${counted(sessions.known, "session")}. ${noFailures}${suspendedNote}`);
}

// By the `where` of problems: a title, a figure, its unit, and a line below.
function stagesOf({ jobs, recent, ...fleet }) {
  const [schedulers, workers] = [aliveOnly(fleet.schedulers), aliveOnly(fleet.workers)];
  const partitions = schedulers.flatMap((each) => each.partitions.match(/[^,]+/g) ?? []);
  const failures = (recent.failed ?? 0) + (recent.lost ?? 0);
  const rate = (counter) => amount((1000 * (recent[counter] ?? 0)) / Math.max(recent.span_ms, 1000));
  const slots = `${count(sum(workers, "sessions"))} of ${count(sum(workers, "capacity"))}`;
  const oldest = jobs.queued ? `the oldest for ${duration(jobs.oldest_queued_ms)}` : "nothing waits";
  const ifKnown = (text) => (schedulers.length ? text : "–");
  return {
    kafka: ["Kafka", ifKnown(count(jobs.lag)), "lag", `${counted(partitions.length, "partition")} being read`],
    schedulers: ["Schedulers", count(schedulers.length), "up", `${rate("admitted")} admitted a second`],
    queues: ["Queues in Redis", ifKnown(count(jobs.queued)), "queued", ifKnown(oldest)],
    workers: ["Workers", count(jobs.running), "running", `${count(workers.length)} up, ${slots} slots taken`],
    results: ["Results", rate("completed"), "a second", `${count(failures)} failed or lost in a minute`],
  };
}

function showStages(fleet) {
  const stage = ([where, [title, figure, unit, note]]) => {
    const levels = fleet.problems.filter((each) => each.where === where).map((each) => each.level);
    const tone = levels.sort()[0] ?? "ok";
    return html(
      "li",
      { tone, "data-where": where },
      html("h2", { class: "dot" }, title, tone !== "ok" && `: ${tone}`),
      html("p", {}, html("strong", {}, figure), html("small", {}, unit)),
      html("p", { class: "faint" }, note),
    );
  };
  update($("#stages"), Object.entries(stagesOf(fleet)).map(stage));
}

function stateOf({ alive, trouble, paused, state = "ready" }) {
  if (!alive) return badge("silent", "critical");
  if (trouble) return badge("not ready", "critical");
  return paused || state !== "ready" ? badge(paused ? "paused" : state, "warning") : badge(state, "ok");
}

// The capacity slots of running jobs are solid, and those of idle sessions pale.
function loadOf({ sessions, running, capacity }) {
  const part = (slots) => html("i", { style: { width: `${(100 * slots) / capacity}%` } });
  const busy = Math.min(running, sessions);
  const tone = sessions >= NEARLY_FULL * capacity ? "warning" : "accent";
  const meter = html("span", { class: "meter", tone }, part(busy), part(sessions - busy));
  return [meter, count(sessions), faint(` / ${count(capacity)}`)];
}

const WORKER_COLUMNS = {
  Worker: ({ id }) => sessionsLink(id, { among: `worker:${id}` }),
  State: stateOf,
  Sessions: loadOf,
  Running: ({ running }) => count(running),
  Warm: ({ warm }) => count(warm),
  Profiles: ({ profiles }) => quoted(profiles.replaceAll(",", ", ")),
  Host: ({ host }) => quoted(host, "faint"),
};

const SCHEDULER_COLUMNS = {
  Scheduler: ({ id }) => quoted(id, "name"),
  State: stateOf,
  Partitions: ({ partitions }) => (partitions ? quoted(partitions.replaceAll(",", ", ")) : null),
  Lag: ({ lag }) => count(lag),
  Queued: ({ queued }) => count(queued ?? 0),
  Host: ({ host }) => quoted(host, "faint"),
};

const GATEWAY_COLUMNS = {
  Gateway: ({ id }) => quoted(id, "name"),
  State: stateOf,
  Connections: ({ connections }) => count(connections),
  Requests: ({ requests }) => count(requests),
  Address: ({ address }) => quoted(address),
  Host: ({ host }) => quoted(host, "faint"),
};

function showFailures({ failures, now_ms }) {
  const entry = ({ status, code, session, job, message, at_ms }) =>
    html(
      "li",
      {},
      html(
        "div",
        {},
        badge(code, status === "lost" ? "warning" : "critical"),
        sessionsLink(session, { q: session }),
        html("time", { class: "faint" }, ago(now_ms - at_ms)),
      ),
      html("p", {}, "Job ", quoted(splitKey(job)[1]), ` ${status}: `, html("bdi", {}, message)),
    );
  const none = html("li", { class: "empty" }, "No job has failed or been lost.");
  update($("#failures"), failures.length ? failures.map(entry).reverse() : none);
}

export function showOverview(fleet) {
  const { health, problems, gateways, workers, schedulers } = fleet;
  const versions = new Set([...gateways, ...schedulers, ...workers].map((daemon) => daemon.version));
  update($("#versions"), [...versions].sort().join(", "));
  showVerdict(health, HEADLINES[health], problems.length ? problemList(problems) : summary(fleet));
  showStages(fleet);
  updateTable($("#workers"), WORKER_COLUMNS, workers, "No worker is running.");
  updateTable($("#schedulers"), SCHEDULER_COLUMNS, schedulers, "No scheduler is running.");
  updateTable($("#gateways"), GATEWAY_COLUMNS, gateways, "");
  $("#gateways").parentElement.hidden = !gateways.length;
  showFailures(fleet);
}
