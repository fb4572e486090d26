// Drives the MCP server called `s` through tidecode.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { binary } from "./support.mjs";

/** Runs a command to its end. Only one that may ask keeps its stdin, which is the promise's `child.stdin`. */
export function tidecode(box, ...args) {
  const running = promisify(execFile)(binary, args, { cwd: box.project, env: box.env });
  if (!args.includes("-i") && !args.includes("login")) running.child.stdin.end();
  return running;
}

/** A server with one session. It counts the model's requests, so nothing else may make any before its own. */
export async function agent(box, args) {
  const { url, token, child } = await box.serve(args);
  const api = async (path, body) => {
    const headers = { Authorization: `Bearer ${token}` };
    const response = await fetch(url + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text && JSON.parse(text);
  };
  const session = (await api("/session", {})).id;
  const prompt = (text) => ({ parts: [{ type: "text", text }] });
  let requests = 0;

  /** One turn without a call. Gives what the model was sent. */
  const say = async (text) => {
    await box.model.reply({ text: "Hello." });
    await api(`/session/${session}/message`, prompt(text));
    return box.model.request(requests++);
  };
  /** Has the model call a tool, and gives a function that waits for the result. */
  const start = async (tool, input = {}, id = session) => {
    await box.model.reply({ call: [`mcp__s__${tool}`, input] });
    await api(`/session/${id}/prompt_async`, prompt("Go"));
    await box.model.request(requests++);
    // Another session's call is only there to be in flight.
    if (id === session) await box.model.reply({ text: "Done." });
    return async () => (await box.model.request(requests++)).messages.findLast(({ role }) => role === "tool").content;
  };
  const call = async (tool, input) => (await start(tool, input))();
  /** Waits for a question other than `known`. */
  const question = async (known) => {
    for (;;) {
      const asked = (await api("/question")).find(({ id }) => id !== known?.id);
      if (asked) return asked;
    }
  };
  const reply = ({ id }, ...answers) => api(`/question/${id}/reply`, { answers });
  return { api, session, child, say, start, call, question, reply };
}
