// Keeps the page current. What could not be renewed stays, greyed, below the reason.

import { $, html, update } from "./dom.js";
import { timeOfDay } from "./format.js";
import { refreshLists } from "./lists.js";
import { showOverview, showTrouble } from "./overview.js";
import { ask } from "./server.js";
import { latestSampleMs, showTrends } from "./trends.js";

const PAUSE_MS = 2000;

let renewedMs;

async function renew() {
  let isLive = true;
  try {
    const fleet = await ask("overview", { since: latestSampleMs() });
    showOverview(fleet);
    showTrends(fleet);
    refreshLists(fleet);
    renewedMs = Date.now();
  } catch (trouble) {
    showTrouble(trouble);
    isLive = false;
  }
  const age = renewedMs ? `${isLive ? "Live" : "As of"} ${timeOfDay(renewedMs)}` : "No data";
  update($("#freshness"), html("span", { class: "dot", tone: isLive ? "ok" : "critical" }, age));
  document.body.classList.toggle("is-stale", !isLive);
  setTimeout(renew, PAUSE_MS);
}

renew();
