// Refreshes the page. After an error the stale data stays, greyed out, below the message.

import { $, html, update } from "./dom.js";
import { timeOfDay } from "./format.js";
import { refreshLists } from "./lists.js";
import { showOverview, showError } from "./overview.js";
import { fetchView } from "./server.js";
import { latestSampleMs, showTrends } from "./trends.js";

const PAUSE_MS = 2000;

let refreshedMs;

async function refresh() {
  let isLive = true;
  try {
    const fleet = await fetchView("overview", { since: latestSampleMs() });
    showOverview(fleet);
    showTrends(fleet);
    refreshLists(fleet);
    refreshedMs = Date.now();
  } catch (error) {
    showError(error);
    isLive = false;
  }
  const age = refreshedMs ? `${isLive ? "Live" : "As of"} ${timeOfDay(refreshedMs)}` : "No data";
  update($("#freshness"), html("span", { class: "dot", tone: isLive ? "ok" : "critical" }, age));
  document.body.classList.toggle("is-stale", !isLive);
  setTimeout(refresh, PAUSE_MS);
}

refresh();
