// What waits for an operator: held rows and approvals.

import { api, button, byId, change, date, dialog, element, empty, facts, show } from "./page.js";

const MOST_SHOWN = 50;
const author = ({ agent, end_user }) => (end_user ? `${agent} for ${end_user}` : (agent ?? "an unknown author"));
const value = (text) => (text === null ? element("span.soft", "NULL") : element("code", text));
const more = (count) => (count > 0 ? [element("p.soft", `${count} more will follow once these are decided.`)] : []);

function heldCard(held) {
  const which = { ids: [held.id], source: held.source, table: held.table };
  const release = button("button.primary", "Release", async () => (await change("held/release", which)) && "The row is released");
  const reject = button("button.danger", "Reject", async () => {
    const sure = await dialog("Reject this row?", [element("p", `It will be deleted from ${held.table}.`)], "Delete it");
    return sure && (await change("held/reject", which)) && "The row is deleted";
  });
  const origin = [`Written by ${author(held)}`, held.at && date(held.at), held.event && `event ${held.event}`];
  return element(
    "article.card",
    element("div.toolbar", element("h2", held.table, element("span.pill", held.source)), reject, release),
    element("p.soft", origin.filter(Boolean).join(" · ")),
    facts(Object.entries(held.row).map(([column, text]) => [column, value(text)])),
  );
}

export async function refreshHeld() {
  const listing = await api("held/list", {});
  byId("held-count").textContent = listing.total || "";
  show("held-list", listing, ({ rows, total, problems }) => [
    ...problems.map((problem) => element("p.banner", problem)),
    ...(total ? rows.slice(0, MOST_SHOWN).map(heldCard) : [element("div.card", empty("No rows are held"))]),
    ...more(total - MOST_SHOWN),
  ]);
  return listing.total;
}

function approvalCard({ statement, ...request }) {
  const decide = (action, said) => async () => (await api(`approvals/${request.id}/${action}`, {})) && said;
  const deny = button("button.danger", "Deny", decide("deny", "The request is denied"));
  const approve = button("button.primary", "Approve", decide("approve", "Approved. The agent may run it once"));
  // All of a statement must be in view: what is approved could otherwise hide below the fold.
  const sql = element("pre", statement.sql);
  sql.style.maxHeight = "none";
  return element(
    "article.card",
    element("div.toolbar", element("h2", author(request), element("span.pill", request.source)), deny, approve),
    element("p.soft", `Asked ${date(request.requested_at)} · expires ${date(request.expires_at)} · ${request.id}`),
    sql,
    facts([
      ...statement.parameters.map((text, index) => [`$${index + 1}`, value(text)]),
      ["Tables", request.relations.join(", ")],
      ["Settings", statement.settings.map((setting) => setting.join(" = ")).join(" · ")],
    ]),
  );
}

// A request never changes, so each is fetched once.
let known = new Map();

export async function refreshApprovals(inView) {
  const pending = await api("approvals");
  byId("approvals-count").textContent = pending.length || "";
  if (inView) {
    const requests = await Promise.all(pending.slice(0, MOST_SHOWN).map(({ id }) => known.get(id) ?? api(`approvals/${id}`)));
    known = new Map(requests.filter((request) => request.statement).map((request) => [request.id, request]));
    show("approval-list", [pending.length, ...known.keys()], () => [
      ...(known.size ? [...known.values()].map(approvalCard) : [element("div.card", empty("Nothing is waiting"))]),
      ...more(pending.length - MOST_SHOWN),
    ]);
  }
  return pending.length;
}
