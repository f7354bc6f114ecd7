// The sessions and the skill catalog. The server searches them, so the page holds only a few rows.

import { $, badge, faint, html, quoted, sessionsLink, update, updateTable } from "./dom.js";
import { ago, count, shortDigest, splitKey } from "./format.js";
import { fetchView } from "./server.js";

const FIRST_ROWS = 10;
const MAX_ROWS = 500;
const MAX_CHIPS = 3;
const DEBOUNCE_MS = 150;
const REFRESH_MS = 1500;
const BACKOFF_FACTOR = 30; // a list that takes long to read is refreshed less often
const MAX_REFRESH_MS = 15000;
const STATE_TONES = { busy: "accent", ready: "teal", idle: "ok", waiting: "warning", orphaned: "critical" };

let nowMs;

class List {
  // `show` draws an answer, and returns whether there are more rows.
  constructor(view, show) {
    Object.assign(this, { view, show, card: $(`#${view}`), limit: FIRST_ROWS, dueMs: 0 });
    this.input = $("input", this.card);
    this.select = $("select", this.card);
    this.more = $(".more", this.card);
    this.card.addEventListener("input", () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => this.load(FIRST_ROWS), DEBOUNCE_MS);
    });
    this.more.addEventListener("click", () => this.load(Math.min(4 * this.limit, MAX_ROWS)));
  }

  refresh() {
    if (performance.now() >= this.dueMs) this.load(this.limit);
  }

  // At most one request is in flight. Input that arrives meanwhile triggers another.
  async load(limit) {
    Object.assign(this, { limit, dueMs: Infinity, isOutdated: this.isLoading });
    if (this.isLoading) return;
    const startedMs = performance.now();
    const search = { q: this.input.value.trim(), among: this.select?.value ?? "", limit };
    this.isLoading = true;
    const answer = await fetchView(this.view, search).catch(() => null);
    this.isLoading = false;
    if (this.isOutdated) return this.load(this.limit);

    const delayMs = answer ? Math.max(REFRESH_MS, BACKOFF_FACTOR * (performance.now() - startedMs)) : 0;
    this.dueMs = performance.now() + Math.min(delayMs, MAX_REFRESH_MS);
    if (answer) this.more.hidden = !this.show(this.card, answer, search) || limit === MAX_ROWS;
    else update($("small", this.card), "could not be read");
  }
}

const digestOf = (digest) => html("code", { title: digest }, shortDigest(digest));
const tenantOf = ({ key }) => quoted(splitKey(key)[0], "faint");

function skillsOf({ skills }) {
  const chip = ({ name, digest, staged }) => {
    const title = `${digest}${staged ? "" : ", staging pending"}`;
    return html("bdi", { class: "badge chip", tone: staged ? "violet" : "plain", title }, name);
  };
  const rest = skills.slice(MAX_CHIPS).map(({ name }) => name);
  const others = html("span", { class: "faint", title: rest.join(", ") }, ` +${rest.length}`);
  return skills.length ? [...skills.slice(0, MAX_CHIPS).map(chip), rest.length > 0 && others] : null;
}

// A difference is not an error: the sandbox is reconciled before the session's next command.
function stagedOf({ mount_signature: wanted, staged_signature: staged }) {
  if (!staged) return null;
  return [digestOf(staged), " ", staged === wanted ? faint("✓") : badge("differs", "warning")];
}

const SESSION_COLUMNS = {
  Session: ({ key }) => (splitKey(key)[1] ? quoted(splitKey(key)[1], "name") : faint("no session")),
  Tenant: tenantOf,
  State: ({ state }) => (state ? badge(state, STATE_TONES[state] ?? "plain") : null),
  Owner: ({ worker }) => (worker ? sessionsLink(worker, { among: `worker:${worker}` }) : null),
  Profile: ({ profile }) => (profile ? quoted(profile) : null),
  Job: ({ job }) => (job ? quoted(job) : null),
  Queued: ({ queued }) => (Number(queued) ? count(queued) : null),
  Skills: skillsOf,
  Wanted: ({ mount_signature: wanted }) => (wanted ? digestOf(wanted) : null),
  Staged: stagedOf,
  Saved: ({ checkpoint_at: at }) => (at ? faint(ago(nowMs - Date.parse(at))) : null),
  Used: ({ used_ms }) => faint(ago(nowMs - used_ms)),
};

const SKILL_COLUMNS = {
  Skill: ({ key }) => quoted(splitKey(key)[1], "name"),
  Tenant: tenantOf,
  Digest: ({ digest }) => html("code", {}, digest),
};

const sessions = new List("sessions", (card, { sessions: rows, total, partial }, { q, among }) => {
  const all = `${partial ? "at least " : ""}${count(total)}${q || among ? " found" : ""}`;
  update($("small", card), rows.length < total ? `the latest ${rows.length} of ${all}` : all);
  const nothing = q || among ? "No session matches." : "No job has named a session yet.";
  updateTable($("table", card), SESSION_COLUMNS, rows, nothing);
  return rows.length < total;
});

const skills = new List("skills", (card, { skills: rows, more }, { q }) => {
  update($("small", card), more ? `the first ${rows.length}` : count(rows.length));
  updateTable($("table", card), SKILL_COLUMNS, rows, q ? "No skill matches." : "No skill is registered.");
  return more;
});

// Sets the filter's options. The selected worker stays among them after it has exited.
function setFilters(among, chosen) {
  const names = { "": "All sessions", waiting: "Waiting for a worker", orphaned: "Orphaned" };
  const option = (value) => html("option", { value }, names[value] ?? value.replace("worker:", "On "));
  update(sessions.select, [...new Set([...Object.keys(names), ...among, chosen])].map(option));
  sessions.select.value = chosen;
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("[data-among]");
  if (!link) return;
  setFilters([...sessions.select.options].map((option) => option.value), link.dataset.among);
  sessions.input.value = link.dataset.q;
  sessions.load(FIRST_ROWS);
  sessions.card.scrollIntoView({ behavior: "smooth", block: "nearest" });
});

export function refreshLists(fleet) {
  nowMs = fleet.now_ms;
  setFilters(fleet.workers.map(({ id }) => `worker:${id}`), sessions.select.value);
  sessions.refresh();
  skills.refresh();
}
