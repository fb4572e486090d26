// The client that the suite starts, with the scenario's server as its argument. It does what a user would, with the
// real program: add the server, sign in when told to, and have the model call the server's tool.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { binary, sandbox } from "../interop/support.mjs";

const CALLS = {
  initialize: null,
  tools_call: ["add_numbers", { a: 2, b: 40 }, /is 42/],
  "elicitation-sep1034-client-defaults": ["test_client_elicitation_defaults", {}, /John Doe/],
  "sse-retry": ["test_reconnection", {}, /completed successfully/],
};
const scenario = process.env.MCP_CONFORMANCE_SCENARIO;
const call = scenario.startsWith("auth/") ? ["test-tool", {}, /^test$/] : CALLS[scenario];
const { client_id, client_secret } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const oauth = { client_id, client_secret, client_metadata_url: "https://conformance-test.local/client-metadata.json" };

test(scenario, async (t) => {
  const box = await sandbox(t, { mcp: { s: { url: process.argv[2], oauth } }, permission: { allow: ["*"] } });
  // Tokens must outlast the process that signs in. The sandbox has no keychain, so they go to its file.
  delete box.env.TIDECODE_KEYCHAIN_MOCK;
  box.env.BROWSER = fileURLToPath(new URL("../interop/follow-link.mjs", import.meta.url));
  const tidecode = (...args) => promisify(execFile)(binary, args, { cwd: box.project, env: box.env });
  /** Runs the command that a message advises, if it advises one. */
  const follow = async (message) => {
    const command = /run `tidecode ([^`]+)`/.exec(message)?.[1];
    return command && tidecode(...command.split(" "));
  };

  const listed = await tidecode("mcp-server", "list");
  if (scenario === "auth/scope-retry-limit") {
    return assert.rejects(follow(listed.stdout), { stdout: /needs more rights/ });
  }
  assert.match(((await follow(listed.stdout)) ?? listed).stdout, /healthy/);
  if (!call) return;

  const [tool, input, expected] = call;
  const { url, token } = await box.serve();
  const api = async (path, body) => {
    const init = { method: body ? "POST" : "GET", body: JSON.stringify(body) };
    return (await fetch(url + path, { ...init, headers: { Authorization: `Bearer ${token}` } })).json();
  };
  let requests = 0;
  const turn = async () => {
    await box.model.reply({ call: [`mcp__s__${tool}`, input] });
    await box.model.reply({ text: "Done." });
    const { id } = await api("/session", {});
    const ended = api(`/session/${id}/message`, { parts: [{ type: "text", text: "Go" }] });
    if (scenario.startsWith("elicitation")) {
      let asked = [];
      while (asked.length === 0) asked = await api("/question");
      await api(`/question/${asked[0].id}/reply`, { answers: [] });
    }
    await ended;
    requests += 2;
    return (await box.model.request(requests - 1)).messages.at(-1).content;
  };
  const result = await turn();
  assert.match((await follow(result)) ? await turn() : result, expected);
});
