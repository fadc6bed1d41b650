import { options, refreshAgents } from "./agents.js";
import { drawCharts, refusedIn, sum } from "./charts.js";
import { refreshDecisions } from "./decisions.js";
import { api, byId, element, number, show } from "./page.js";
import { refreshApprovals, refreshHeld } from "./review.js";

const views = [...document.querySelectorAll("[data-view]")];
const view = () => views.find((section) => `#${section.dataset.view}` === location.hash)?.dataset.view ?? "activity";
const counts = {};
const troubles = new Map();

function drawTiles() {
  const tiles = [
    ["Statements", counts.statements],
    ["Refused", counts.refused],
    ["Connections", counts.connections],
    ["In quarantine", counts.quarantined, "#agents"],
    ["Held rows", counts.held, "#held"],
    ["Awaiting approval", counts.approvals, "#approvals"],
  ];
  show("tiles", tiles, () => tiles.map(([label, count, href]) => {
    const tile = element(href ? "a.card" : "div.card", element("span.soft", label), element("strong", count === undefined ? "–" : number(count)));
    return Object.assign(tile, href && { href });
  }));
}

async function refreshStatus() {
  const state = byId("state");
  const status = await api("status").catch((error) => {
    Object.assign(state, { className: "", textContent: "Unreachable" });
    throw error;
  });
  Object.assign(state, { className: status.obstacle ? "" : "ready", textContent: status.obstacle?.replaceAll("_", " ") ?? "Serving" });
  byId("about").textContent = `version ${status.version}\npolicy ${status.policy}`;
  show("source-names", status.sources.flatMap((source) => [source, `${source}.write`]), options);
  counts.refused = sum(status.traffic.map(refusedIn));
  counts.statements = counts.refused + sum(status.traffic.map((sample) => sample.allowed + sample.failed));
  counts.connections = status.connections;
  if (view() === "activity") drawCharts(status);
}

/** Runs `refresh` every so many seconds: `often` while its view is open, else `seldom`. */
function poll(name, often, seldom, refresh) {
  let timer;
  let running = false;
  let isStale = false;
  const run = async () => {
    isStale = running;
    if (running) return;
    running = true;
    clearTimeout(timer);
    try {
      if (!document.hidden) await refresh();
      troubles.delete(refresh);
    } catch (error) {
      troubles.set(refresh, error.message);
    }
    const [trouble] = troubles.values();
    Object.assign(byId("trouble"), { hidden: !trouble, textContent: trouble ?? "" });
    drawTiles();
    running = false;
    timer = setTimeout(run, isStale ? 0 : 1000 * (view() === name ? often : seldom));
  };
  window.addEventListener("acted", run);
  window.addEventListener("hashchange", () => view() === name && run());
  document.addEventListener("visibilitychange", run);
  run();
}

function navigate() {
  for (const section of views) section.hidden = section.dataset.view !== view();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view()}` ? "page" : null;
}

window.addEventListener("hashchange", navigate);
navigate();
poll("activity", 2, 5, refreshStatus);
poll("activity", 1, 10, refreshDecisions);
poll("agents", 2, 5, async () => { counts.quarantined = await refreshAgents(); });
poll("approvals", 2, 5, async () => { counts.approvals = await refreshApprovals(view() === "approvals"); });
// Counting held rows reads the sources' tables.
poll("held", 10, 60, async () => { counts.held = await refreshHeld(); });
