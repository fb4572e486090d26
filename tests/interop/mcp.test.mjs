// The agent calls the reference MCP server, and the official SDK's client calls `tidecode mcp`.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

import { binary, lineReader, sandbox } from "./support.mjs";

const everything = fileURLToPath(new URL("node_modules/.bin/mcp-server-everything", import.meta.url));
const declared = { mcp_tool_budget: 100_000 };

async function tidecode(box, ...args) {
  const running = promisify(execFile)(binary, args, { cwd: box.project, env: box.env });
  running.child.stdin.end();
  return (await running).stdout;
}

async function addAndCall(box, ...transport) {
  const added = await tidecode(box, "mcp-server", "add", "all", ...transport, "--output-format", "json");
  assert.equal(JSON.parse(added).servers[0].health, "healthy");
  await box.model.reply(
    { call: ["mcp__all__echo", { message: "héllo" }] },
    { call: ["mcp__all__get-sum", { a: 2, b: 40 }] },
    { call: ["mcp__all__get-sum", { a: "two" }] },
    { call: ["mcp__all__trigger-long-running-operation", { duration: 0.2, steps: 2 }] },
    { call: ["mcp__all__get-resource-links", { count: 1 }] },
    { call: ["mcp__all__get-tiny-image", {}] },
  );
  await box.model.reply({ text: "Done." });
  assert.equal(await tidecode(box, "run", "--dangerously-skip-permissions", "Try them."), "Done.\n");

  const { tools, messages } = await box.model.request(1);
  const sum = tools.find((tool) => tool.function.name === "mcp__all__get-sum").function;
  assert.deepEqual(sum.parameters.required, ["a", "b"]);
  const results = messages.filter((message) => message.role === "tool").map((message) => message.content);
  const expected = [/Echo: héllo/, /42/, /Invalid arguments/, /completed/, /\[resource .*demo:/, /\[image\/png\]/];
  expected.forEach((pattern, index) => assert.match(results[index], pattern));
  assert.match(JSON.stringify(messages), /data:image\/png;base64,iVBOR/);
}

test("the agent calls server-everything over stdio", async (t) => {
  await addAndCall(await sandbox(t, declared), "--command", everything, "--arg", "stdio");
});

test("the agent finds and calls a tool of server-everything that is not declared", async (t) => {
  const box = await sandbox(t, { mcp_tool_budget: 0, mcp: { all: { command: [everything, "stdio"] } } });
  await box.model.reply(
    { call: ["mcp_find", { query: "add two numbers" }] },
    { call: ["call_tool", { name: "mcp__all__get-sum", arguments: '{"a": 2, "b": 40}' }] },
    { call: ["call_tool", { name: "mcp__all__get-sum", arguments: { a: 2 } }] },
    { call: ["call_tool", { name: "mcp__all__get-resource-links", arguments: { count: 99 } }] },
  );
  await box.model.reply({ text: "Done." });
  assert.equal(await tidecode(box, "run", "--dangerously-skip-permissions", "Try them."), "Done.\n");

  const { tools, messages } = await box.model.request(1);
  assert.deepEqual(tools.map((tool) => tool.function.name).filter((name) => /^mcp|^call/.test(name)).sort(), ["call_tool", "mcp_find"]);
  assert.match(messages[0].content, /\nall \(\d+\): echo .*get-sum/);
  const results = messages.filter((message) => message.role === "tool").map((message) => message.content);
  assert.equal(/^mcp__[\w-]+/m.exec(results[0])[0], "mcp__all__get-sum");
  const expected = [/"required":\["a","b"\]/, /42/, /`b` is missing.*\n.*"required"/, /do not fit[^]*"maximum":10/];
  expected.forEach((pattern, index) => assert.match(results[index], pattern));
});

test("the agent calls server-everything over streamable HTTP, also after that restarts", async (t) => {
  const box = await sandbox(t, declared);
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const listen = async () => {
    const env = { PATH: box.env.PATH, PORT: port };
    const server = spawn(everything, ["streamableHttp"], { env, stdio: ["ignore", "ignore", "pipe"] });
    t.after(() => server.kill("SIGKILL"));
    const line = lineReader(server.stderr);
    while (!/listening/.test(await line()));
    return server;
  };
  const first = await listen();
  await addAndCall(box, "--url", `http://127.0.0.1:${port}/mcp`);

  await box.serve();
  assert.match(await tidecode(box, "--attach", "mcp-server", "list"), /healthy/);
  first.kill("SIGKILL");
  await once(first, "exit");
  await listen();
  // The first call finds the session gone. It is not repeated, but the second gets a new session.
  await box.model.reply(...["lost", "again"].map((message) => ({ call: ["mcp__all__echo", { message }] })));
  await box.model.reply({ text: "Done." });
  await tidecode(box, "--attach", "run", "--dangerously-skip-permissions", "Once more.");
  assert.equal((await box.model.request(3)).messages.at(-1).content, "Echo: again");
});

test("the official client uses tidecode mcp", async (t) => {
  const box = await sandbox(t);
  box.write("src/a.txt", "héllo\n");
  box.write("../outside.txt", "secret");
  const client = new Client({ name: "interop", version: "1" });
  await client.connect(new StdioClientTransport({ command: binary, args: ["mcp", box.project], env: box.env }));
  t.after(() => client.close());

  assert.equal(client.getServerVersion().name, "tidecode");
  await client.ping();
  assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name), ["read_file", "list_dir"]);
  const call = (name, args) => client.callTool({ name, arguments: args });
  assert.deepEqual((await call("list_dir", {})).content, [{ type: "text", text: "src/" }]);
  assert.deepEqual((await call("read_file", { path: "src/a.txt" })).content, [{ type: "text", text: "héllo\n" }]);
  assert.equal((await call("read_file", { path: "../outside.txt" })).isError, true);
  await assert.rejects(call("read_file", { file: "src/a.txt" }), { code: -32602 });
});
