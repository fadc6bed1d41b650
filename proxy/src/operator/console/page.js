// What every view is built from. Text enters the page only through `element`, as text nodes.

// Characters that would hide in a text, or reorder it, are spelled out.
const UNSEEN = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const visible = (text) => String(text).replace(UNSEEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const byId = (id) => document.getElementById(id);

/** `element("p.soft", "text", child)`. Children that are null, undefined or false are left out. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const given = children.flat().filter((child) => child !== null && child !== undefined && child !== false);
  node.append(...given.map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

export const pill = (word, tone = word) => element(`span.pill.${tone.replace(/\W/g, "_")}`, word.replaceAll("_", " "));
export const empty = (text) => element("p.empty", text);
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
export const date = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

export function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== null && value !== undefined && value !== "");
  return element("dl", given.flatMap(([label, value]) => [element("dt", label), element("dd", value)]));
}

export const row = (...cells) => element("tr", cells.map((cell) => element("td", cell)));

export function table(labels, rows) {
  return element("table", element("thead", element("tr", labels.map((label) => element("th", label)))), element("tbody", rows));
}

export function rule({ rule, relation, line, text }) {
  return [element("h3", `${rule} on ${relation}, line ${line}`), element("pre", text)];
}

const shown = new Map();

/** Redraws only when the data has changed, so that a selection or a focused button survives. */
export function show(id, data, draw) {
  const key = JSON.stringify(data);
  if (shown.get(id) === key) return;
  byId(id).replaceChildren(...[draw(data)].flat());
  shown.set(id, key);
}

export async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`v1/${path}`, body === undefined ? {} : post).catch(() => {
    throw new Error("The console is closed. Run `rowgate console` again.");
  });
  if (!response.headers.get("content-type")?.includes("json")) throw new Error(await response.text());
  const text = await response.text();
  const reply = text.startsWith("{") || text.startsWith("[") ? JSON.parse(text) : { error: text };
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

let toastTimer;

export function toast(text) {
  const output = byId("toast");
  output.replaceChildren(element("span", text));
  output.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { output.hidden = true; }, 5000);
}

/** Shows a dialog, and resolves to whether its `yes` button was pressed. */
export function dialog(title, content, yes) {
  const box = byId("dialog");
  const close = element("button", yes ? "Cancel" : "Close");
  close.onclick = () => box.close();
  const confirm = yes && Object.assign(element("button.primary", yes), { onclick: () => box.close("yes") });
  box.replaceChildren(element("div.stack", element("h2", title), ...content, element("div.actions", close, confirm)));
  box.returnValue = "";
  box.showModal();
  box.scrollTop = 0;
  return new Promise((resolve) => { box.onclose = () => resolve(box.returnValue === "yes"); });
}

/** A button whose action resolves to what should be said of it, or to nothing if it was called off. */
export function button(name, label, action) {
  const node = element(name, label);
  node.onclick = async () => {
    node.disabled = true;
    try {
      const said = await action();
      if (said) toast(said);
    } catch (error) {
      dialog("That did not work", [element("p.banner", error.message)]);
    }
    node.disabled = false;
    window.dispatchEvent(new Event("acted"));
  };
  return node;
}

/** Posts a change that may succeed only in part. */
export async function change(path, body) {
  const reply = await api(path, body);
  if (reply.problems?.length) throw new Error(reply.problems.join("\n"));
  return reply;
}
