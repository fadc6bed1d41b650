import { api, byId, clock, dialog, element, empty, facts, number, pill, row, rule, show, table, toast } from "./page.js";

const KEPT = 100;
const filters = byId("filters");
let feed = { records: [], after: 0 };
let paused = false;

function verdict(record) {
  const kind = pill(record.verdict ?? record.action ?? record.event, record.verdict ?? record.event);
  return [kind, " ", record.offence && pill(record.offence)];
}

async function explain(id) {
  const { record, related, authentic, rules, attrs, granted, policy_error } = await api(`audit/records/${id}`);
  const { v: _v, mac: _mac, rules: _rules, ...fields } = record;
  const then = { attrs: Object.keys(attrs).length ? JSON.stringify(attrs) : null, granted };
  const words = (value) => (Array.isArray(value) ? value.join(", ") : value);
  dialog(verdict(record), [
    !authentic && element("p.banner", "This record does not match the hash chain. Run `rowgate audit verify`."),
    policy_error && element("p.banner", policy_error),
    facts(Object.entries({ ...fields, ...then }).map(([name, value]) => [name.replaceAll("_", " "), words(value)])),
    ...rules.flatMap(rule),
    related.length > 0 && [element("h3", "Related"), facts(related.map((other) => [clock(other.time), verdict(other)]))],
  ]);
}

function line(record) {
  const detail = record.code ?? record.relations?.join(", ") ?? record.reason ?? record.policy;
  const node = row(
    element("span.soft", clock(record.time)),
    verdict(record),
    record.agent ?? record.operator,
    record.end_user,
    record.lane === "write" ? `${record.source}.write` : record.source,
    element("code", detail),
    record.rows === undefined ? null : number(record.rows),
    record.micros === undefined || record.verdict === "refused" ? null : element("span.soft", `${(record.micros / 1000).toFixed(2)} ms`),
  );
  node.tabIndex = 0;
  node.onclick = () => explain(record.id).catch((error) => toast(error.message));
  node.onkeyup = (event) => event.key === "Enter" && node.click();
  return node;
}

function draw(records) {
  if (records.length === 0) return empty("No decisions match");
  return table(["Time", "Verdict", "Agent", "End user", "Database", "Tables or cause", "Rows", "Took"], records.map(line));
}

export async function refreshDecisions() {
  const asked = feed;
  if (asked.busy || (paused && asked.after > 0)) return;
  const chosen = Object.fromEntries([...new FormData(filters)].filter(([, value]) => value));
  asked.busy = true;
  const reply = await api("audit/tail", { ...chosen, lines: KEPT, after: asked.after }).finally(() => { asked.busy = false; });
  // The filters may have changed meanwhile.
  if (asked !== feed) return;
  feed = { records: [...reply.records.reverse(), ...asked.records].slice(0, KEPT), after: reply.last_seq };
  show("decisions", feed.records, draw);
}

let typing;
filters.onsubmit = (event) => event.preventDefault();
// A new filter searches the whole trail, so it waits for a pause in typing.
filters.oninput = () => {
  clearTimeout(typing);
  feed = { records: [], after: 0, busy: true };
  typing = setTimeout(() => {
    feed.busy = false;
    refreshDecisions().catch((error) => toast(error.message));
  }, 250);
};
byId("pause").onclick = (event) => {
  paused = !paused;
  event.target.textContent = paused ? "Resume" : "Pause";
};
