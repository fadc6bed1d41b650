// Agents and their tiers, and trying a statement as one of them.

import { api, button, byId, change, date, dialog, element, empty, facts, pill, row, rule, show, table } from "./page.js";

const origin = (stored) => `${stored.reason === "operator" ? stored.changed_by : stored.reason}, ${date(stored.changed_at)}`;

async function quarantine(agent) {
  const since = Object.assign(element("input"), { placeholder: "2h, or 2026-03-01T09:30:00Z" });
  const content = [
    element("p", "From its next statement on, it reads only what a quarantined agent may, and its inserts are held."),
    element("label", "Also hold the rows that it wrote since (optional)", since),
  ];
  if (!(await dialog(`Quarantine ${agent}?`, content, "Quarantine"))) return null;
  const { rows } = await change("agents/quarantine", { agent, hold_since: since.value || null });
  return `${agent} is quarantined${since.value ? `; rows held: ${rows}` : ""}`;
}

async function promote(agent, tier) {
  const sure = await dialog(`Promote ${agent}?`, [element("p", `It will be ${tier} from its next statement on.`)], "Promote");
  return sure && (await change("agents/promote", { agent, tier })) && `${agent} is ${tier}`;
}

function agentRows({ name, tier, roles, connections, strikes, stored, quarantined_users }) {
  const next = { quarantined: "standard", standard: "trusted" }[tier];
  const actions = name.includes("*") ? [] : [
    next && button("button", "Promote", () => promote(name, next)),
    button("button.danger", "Quarantine", () => quarantine(name)),
  ];
  const users = quarantined_users.map((user) => {
    const lift = async () => (await change("agents/promote", { agent: name, end_user: user.end_user })) && "The quarantine is lifted";
    const who = [element("span.soft", "↳ for "), user.end_user || "no end user"];
    return row(who, pill(user.tier), "", "", "", element("span.soft", origin(user)), element("div.actions", button("button", "Lift", lift)));
  });
  const source = element("span.soft", stored ? origin(stored) : "the policy");
  return [row(element("strong", name), pill(tier), roles.join(", "), connections, strikes, source, element("div.actions", actions)), ...users];
}

export const options = (names) => names.map((name) => Object.assign(element("option"), { value: name }));

export async function refreshAgents() {
  const agents = await api("agents");
  show("agent-names", agents.map(({ name }) => name).filter((name) => !name.includes("*")), options);
  show("agent-list", agents, () => {
    if (agents.length === 0) return empty("The policy has no agents");
    return table(["Agent", "Tier", "Roles", "Connections", "Strikes", "Tier set by", ""], agents.flatMap(agentRows));
  });
  return agents.flatMap((agent) => [agent, ...agent.quarantined_users]).filter(({ tier }) => tier === "quarantined").length;
}

function trialCard(statement, { role, tier }) {
  return element(
    "article.card",
    element("h2", pill(statement.verdict), statement.strike && pill("strike"), element("span.soft", `as ${role}, ${tier}`)),
    element("pre", statement.statement),
    statement.message && element("p.banner", `${statement.sqlstate} ${statement.message}`),
    statement.rules.flatMap(rule),
    statement.sql && [element("h3", "What Postgres would get"), element("pre", statement.sql)],
    statement.lifted.length > 0 && facts(statement.lifted.map(([index, text]) => [`$${index}`, element("code", text)])),
  );
}

const trial = byId("trial");

trial.onsubmit = async (event) => {
  event.preventDefault();
  const given = Object.fromEntries([...new FormData(trial)].filter(([, value]) => value));
  try {
    const reply = await api("try", { ...given, claims: JSON.parse(given.claims ?? "{}") });
    byId("trial-result").replaceChildren(...reply.statements.map((statement) => trialCard(statement, reply)));
  } catch (error) {
    const message = error instanceof SyntaxError ? `The claims are not JSON: ${error.message}` : error.message;
    byId("trial-result").replaceChildren(element("p.banner", message));
  }
};
trial.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) trial.requestSubmit();
};
