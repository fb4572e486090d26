// Revisions, redirects, progress, resources, prompts and questions, against a server on the official SDK.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { connect } from "./acp-client.mjs";
import { listen, program } from "./mcp-fixture.mjs";
import { agent, tidecode } from "./mcp-support.mjs";
import { sandbox } from "./support.mjs";

const withServer = (t, s) => sandbox(t, { mcp: { s }, permission: { allow: ["*"] } });
const KINDS = {
  "stdio, with initialize": async () => program("serve"),
  "stdio, revision 2026-07-28": async () => program("reject"),
  "HTTP, revision 2026-07-28": async (t) => ({ url: `${await listen(t)}/mcp` }),
};

for (const [kind, config] of Object.entries(KINDS)) {
  test(`a server's form is a question, asked until its answer fits: ${kind}`, async (t) => {
    const { call, start, question, reply, api } = await agent(await withServer(t, await config(t)));
    assert.equal(await call("echo", { text: "héllo" }), "héllo");

    let result = await start("deploy");
    let asked = await question();
    assert.deepEqual(asked.questions.map((it) => it.question), ["MCP server s asks: Where to?\nZone", "Count"]);
    await reply(asked, ["US"], ["9"]);
    asked = await question(asked);
    assert.match(asked.questions[0].question, /Count\nThat did not fit: it must be at most 5/);
    await reply(asked, ["3"]);
    assert.deepEqual(JSON.parse(await result()), { action: "accept", content: { zone: "us", count: 3 } });

    result = await start("deploy");
    await api(`/question/${(await question()).id}/reject`, {});
    assert.match(await result(), /"decline".*\n\[.*the user declined\]/);

    result = await start("pay");
    asked = await question();
    assert.match(asked.questions[0].question, /trust pay\.example.*\nhttps:\/\/pay\.example\/1/);
    await reply(asked, ["I have done so"]);
    assert.deepEqual(JSON.parse(await result()), { action: "accept" });
  });

  test(`resources are listed and read in pieces, and prompts are commands: ${kind}`, async (t) => {
    const box = await withServer(t, await config(t));
    box.write("private.txt", "not for servers");
    const { call, say, api, session } = await agent(box);
    assert.equal(await call("read_resource"), "docs://manual manual: The manual");
    const first = await call("read_resource", { uri: "docs://manual" });
    const [, last, offset] = /line (\d+)\n\[\d+ more bytes; go on with offset (\d+)\]$/.exec(first);
    const second = await call("read_resource", { uri: "docs://manual", offset: Number(offset) });
    assert.ok(second.startsWith(`line ${Number(last) + 1}\n`));
    assert.match(await call("read_resource", { uri: "docs://none" }), /MCP server s: .*docs:\/\/none/);

    const { source, hints } = (await api("/command")).find(({ name }) => name === "s:check");
    assert.deepEqual([source, hints], ["mcp", ["file", "[focus]"]]);
    const sent = JSON.stringify(await say('/s:check "a b.rs" slow  loops'));
    assert.match(sent, /Check <a b.rs> for <slow {2}loops>/);
    assert.doesNotMatch(sent, /not for servers/);
    assert.match(JSON.stringify(await say("/s:check focus='x y' c.rs")), /Check <c.rs> for <x y>/);
    const piped = JSON.stringify(await say("/s:check d.rs\n\nPIPED DIFF\n+x"));
    assert.match(piped, /Check <d.rs> for <undefined>.*PIPED DIFF\\n\+x/);
    const refusal = (command) => api(`/session/${session}/command`, { command });
    await assert.rejects(refusal("s:check"), /file is missing; write \/s:check file \[focus\]/);
    await assert.rejects(refusal("s:other"), /no such prompt; it has check/);
  });
}

test("progress extends a call and is shown, and silence does not", async (t) => {
  const box = await withServer(t, { url: `${await listen(t)}/mcp`, timeout: 4500 });
  const { start, call, api, session } = await agent(box);
  const result = await start("crawl");
  while (!/\d+\/20 pages/.test(JSON.stringify(await api(`/session/${session}/message`))));
  assert.equal(await result(), "crawled");
  assert.match(await call("crawl", { quiet: true }), /did not answer within 4500 ms/);
});

test("a program of revision 2026-07-28 starts once, and announces a new tool", async (t) => {
  const box = await withServer(t, program("reject"));
  const { call, say } = await agent(box);
  await call("grow");
  while (!JSON.stringify((await say("hello")).messages).includes("see mcp_find: mcp__s__grown"));
  assert.equal(readFileSync(join(box.project, "starts.txt"), "utf8"), "start\n");
});

test("a subscription that fails is tried again", async (t) => {
  let attempts = 0;
  const front = ({ headers }, response) =>
    headers["mcp-method"] === "subscriptions/listen" && ++attempts === 1 && response.writeHead(503).end();
  const { call } = await agent(await withServer(t, { url: `${await listen(t, { front })}/mcp` }));
  assert.equal(await call("echo", { text: "hi" }), "hi");
  for (let waits = 0; attempts < 2 && waits < 300; waits++) await setTimeout(100);
  assert.ok(attempts >= 2);
});

test("redirects are followed within the origin, and nowhere else", async (t) => {
  const elsewhere = await listen(t, { front: () => assert.fail("the other origin was called") });
  const moves = { "/old": [307, "/mcp"], "/away": [308, `${elsewhere}/mcp`], "/get": [302, "/mcp"], "/loop": [307, "/loop"] };
  const front = ({ url, headers }, response) => {
    assert.equal(headers["x-key"], "secret");
    return moves[url] && response.writeHead(moves[url][0], { location: moves[url][1] }).end();
  };
  const origin = await listen(t, { legacy: "stateless", front });
  const entry = (path) => [path.slice(1), { url: origin + path, headers: { "X-Key": "secret" } }];
  const box = await sandbox(t, { mcp: Object.fromEntries(Object.keys(moves).map(entry)) });
  const { stdout } = await tidecode(box, "mcp-server", "list");
  for (const line of [/old +healthy/, /away .*another origin/, /get .*302 Found/, /loop .*more than 5 times/]) {
    assert.match(stdout, line);
  }
});

test("each session gets its own question from a server of revision 2026-07-28", async (t) => {
  const { start, question, reply, api, session } = await agent(await withServer(t, program("reject")));
  const other = (await api("/session", {})).id;
  await start("deploy", {}, other);
  const theirs = await question();
  const result = await start("pay");
  const ours = await question(theirs);
  assert.deepEqual([theirs.sessionID, ours.sessionID], [other, session]);
  await reply(ours, ["I have done so"]);
  assert.match(await result(), /accept/);
});

test("a question outlasts the timeout and ends with its turn", async (t) => {
  const box = await withServer(t, { ...program(), timeout: 4500 });
  const { start, call, question, api } = await agent(box);
  const other = (await api("/session", {})).id;
  await start("deploy", {}, other);
  const theirs = await question();
  assert.equal(await call("crawl"), "crawled");
  assert.deepEqual((await api("/question")).map(({ id }) => id), [theirs.id]);
  await api(`/session/${other}/abort`, {});
  assert.deepEqual(await api("/question"), []);
});

test("a question that could be for another session's asking or cancelled call is cancelled", async (t) => {
  const { start, call, question, api, session } = await agent(await withServer(t, program()));
  const other = (await api("/session", {})).id;
  await start("deploy", {}, other);
  await question();
  assert.match(await call("pay"), /"cancel"/);
  await api(`/session/${other}/abort`, {});
  assert.match(await call("pay"), /"cancel"/);
  await api("/mcp/s/reconnect", {});
  await start("pay");
  assert.equal((await question()).sessionID, session);
});

test("a question that could be either of two sessions' waits until only one is left", async (t) => {
  const box = await withServer(t, program());
  const { start, question, api, session } = await agent(box);
  const other = (await api("/session", {})).id;
  await start("crawl", {}, other);
  const progress = async () => JSON.stringify(await api(`/session/${other}/message`));
  while (!/\d+\/20 pages/.test(await progress()));
  await start("deploy");
  assert.equal((await question()).sessionID, session);
  assert.match(await progress(), /\b(19|20)\/20 pages|crawled/);
});

test("a fork and a compacted session go on after a server's question", async (t) => {
  const box = await withServer(t, program());
  const { start, question, reply, api, session } = await agent(box);
  const result = await start("deploy");
  await reply(await question(), ["EU"], []);
  await result();
  while ((await api("/session/status"))[session]);
  const fork = (await api(`/session/${session}/fork`, {})).id;
  for (const text of ["In the fork.", "A summary."]) await box.model.reply({ text });
  await api(`/session/${fork}/message`, { parts: [{ type: "text", text: "Go on" }] });
  assert.match((await box.model.request(2)).messages.find(({ role }) => role === "tool").content, /"zone":"eu"/);
  await api(`/session/${fork}/summarize`, {});
  await box.model.reply({ call: ["mcp__s__deploy", {}] });
  await api(`/session/${fork}/prompt_async`, { parts: [{ type: "text", text: "Again" }] });
  assert.equal((await question()).sessionID, fork);
});

test("a subagent's question is answered from a second process", async (t) => {
  const box = await withServer(t, program());
  const { question, session, api } = await agent(box);
  await box.model.reply({ call: ["task", { description: "d", prompt: "Deploy", subagent_type: "general" }] });
  await box.model.reply({ call: ["mcp__s__deploy", {}] });
  for (const text of ["Deployed.", "Done."]) await box.model.reply({ text });
  const ended = api(`/session/${session}/message`, { parts: [{ type: "text", text: "Go" }] });
  const asked = await question();
  await (await agent(box, ["web", "--no-open"])).reply(asked, ["EU"], []);
  await ended;
  assert.match((await box.model.request(2)).messages.at(-1).content, /"zone":"eu","count":2/);
});

test("after a crash the question is gone, and its call is not run again", async (t) => {
  const box = await withServer(t, program());
  const { start, question, child } = await agent(box);
  const result = await start("deploy");
  await question();
  child.kill("SIGKILL");
  await once(child, "exit");
  const { api } = await agent(box);
  assert.match(await result(), /interrupted/i);
  assert.deepEqual(await api("/question"), []);
});

test("run takes a prompt, asks at its keyboard, and says when nobody is there", async (t) => {
  const box = await withServer(t, program());
  for (const text of ["Done.", "Done again."]) {
    await box.model.reply({ call: ["mcp__s__deploy", {}] });
    await box.model.reply({ text });
  }
  await tidecode(box, "run", "/s:check a.rs");
  const { messages } = await box.model.request(1);
  assert.match(JSON.stringify(messages), /Check <a.rs>/);
  assert.match(messages.at(-1).content, /"cancel".*\n.*non-interactive run/);

  const running = tidecode(box, "run", "-i", "Go");
  running.child.stderr.on("data", (text) => /skip: $|answer: $/.test(text) && running.child.stdin.write("1\n"));
  await running;
  assert.match((await box.model.request(3)).messages.at(-1).content, /"zone":"eu","count":2/);

  await box.model.reply({ call: ["mcp__s__deploy", {}] });
  await assert.rejects(tidecode(box, "-p", "Go"), { code: 3 });
});

test("an editor is offered its own server's prompts, and fills its form with or without forms", async (t) => {
  const handlers = {
    "elicitation/create": () => ({ action: "accept", content: { q1: "0" } }),
    "session/request_permission": ({ params }) => ({ outcome: { outcome: "selected", optionId: params.options[0].optionId } }),
  };
  for (const capabilities of [{ elicitation: { form: {} } }, {}]) {
    const box = await sandbox(t, { permission: { allow: ["*"] } });
    const editor = await connect(t, box, { capabilities, handlers });
    const [command, ...args] = program().command;
    const mcpServers = [{ name: "s", command, args, env: [] }];
    const { sessionId } = await editor.request("session/new", { cwd: box.project, mcpServers });
    const offered = () => editor.updates("available_commands_update").at(-1)?.availableCommands;
    await editor.until(() => offered()?.some(({ name }) => name === "s:check"));
    assert.equal(offered().at(-1).input.hint, "file [focus]");
    await box.model.reply({ call: ["mcp__s__deploy", {}] });
    await box.model.reply({ text: "Done." });
    assert.equal(await editor.prompt(sessionId, "/s:check a.rs"), "end_turn");
    const { messages } = await box.model.request(1);
    assert.match(JSON.stringify(messages), /Check <a.rs>/);
    assert.match(messages.at(-1).content, /"zone":"eu","count":2/);
  }
});
