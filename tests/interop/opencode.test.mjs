// opencode's own SDK against `tidecode serve`, and a real WebSocket client against the journal.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { createOpencodeClient as createOlderClient } from "@opencode-ai/sdk";
import { createOpencodeClient } from "@opencode-ai/sdk/v2";
import WebSocket from "ws";

import { sandbox } from "./support.mjs";

const parts = (text) => [{ type: "text", text }];
const textOf = (message) => message.parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("");

async function connect(t, create = createOpencodeClient) {
  const box = await sandbox(t);
  const { url, token } = await box.serve();
  const headers = { Authorization: `Bearer ${token}` };
  const client = create({ baseUrl: url, directory: box.project, headers, throwOnError: true, responseStyle: "data" });
  return { box, client, url, token };
}

/** A function that gives the events up to and including the next of a type. */
function reader(stream) {
  return async (type) => {
    const events = [];
    while (events.at(-1)?.type !== type) {
      const { value, done } = await stream.next();
      assert.ok(!done, `the stream ended before ${type}`);
      events.push(value);
    }
    return events;
  };
}

test("a whole conversation: create, prompt, stream, approve, abort, fork, history", async (t) => {
  const { box, client } = await connect(t);
  const { stream } = await client.event.subscribe({}, { sseMaxRetryAttempts: 1 });
  const until = reader(stream);
  await until("server.connected");

  const session = await client.session.create({ title: "Greetings" });
  const sessionID = session.id;
  assert.equal(session.directory, box.project);
  assert.deepEqual((await until("session.created")).at(-1).properties.info, session);

  await box.model.reply({ reasoning: "A file is needed." }, { call: ["bash", { command: "echo hello | tee a.txt" }] });
  await box.model.reply({ text: "It is " }, { text: "written." });
  await client.session.promptAsync({ sessionID, parts: parts("Write a greeting") });
  const request = (await until("permission.asked")).at(-1).properties;
  assert.equal(request.permission, "bash");
  assert.deepEqual(await client.permission.list(), [request]);
  assert.deepEqual(await client.session.status(), { [sessionID]: { type: "busy" } });
  assert.equal(await client.permission.reply({ requestID: request.id, reply: "once" }), true);
  const deltas = (await until("session.idle")).filter((event) => event.type === "message.part.delta");
  assert.deepEqual(deltas.map((event) => event.properties.delta), ["It is ", "written."]);
  assert.equal(readFileSync(join(box.project, "a.txt"), "utf8"), "hello\n");

  await box.model.reply({ text: "Once upon" }, "hold");
  const story = client.session.prompt({ sessionID, parts: parts("Tell a story") });
  await until("message.part.delta");
  assert.equal(await client.session.abort({ sessionID }), true);
  const cut = await story;
  assert.equal(cut.info.error.name, "MessageAbortedError");
  assert.equal(textOf(cut), "Once upon");
  assert.equal((await until("session.error")).at(-1).properties.error.name, "MessageAbortedError");

  const history = await client.session.messages({ sessionID });
  assert.deepEqual(history.map((message) => message.info.role), ["user", "assistant", "assistant", "user", "assistant"]);
  assert.deepEqual(history[1].parts.map((part) => part.type), ["step-start", "reasoning", "tool", "step-finish"]);
  assert.equal(history[1].parts[2].state.status, "completed");
  assert.deepEqual(await client.session.message({ sessionID, messageID: cut.info.id }), { info: cut.info, parts: cut.parts });

  const fork = await client.session.fork({ sessionID, messageID: history[3].info.id });
  await box.model.reply({ text: "A greeting." });
  const answer = await client.session.prompt({ sessionID: fork.id, parts: parts("What did you write?") });
  assert.equal(textOf(answer), "A greeting.");
  const sent = JSON.stringify(await box.model.request(3));
  assert.ok(sent.includes("It is written.") && !sent.includes("Tell a story"));

  assert.deepEqual((await client.session.list()).map(({ id }) => id), [fork.id, sessionID]);
  assert.equal((await client.session.update({ sessionID, title: "Renamed" })).title, "Renamed");
  assert.equal(await client.session.delete({ sessionID }), true);
  await assert.rejects(client.session.get({ sessionID }));
});

test("questions, task lists and the user's own commands", async (t) => {
  const { box, client } = await connect(t);
  const { stream } = await client.event.subscribe({}, { sseMaxRetryAttempts: 1 });
  const until = reader(stream);
  await until("server.connected");
  const { id: sessionID } = await client.session.create();

  const todos = [{ content: "Deploy", status: "pending", priority: "high" }];
  const options = [{ id: "s", label: "Staging" }, { id: "p", label: "Production" }];
  await box.model.reply({ call: ["todowrite", { todos }] });
  await box.model.reply({ call: ["question", { questions: [{ id: "where", header: "Target", question: "Where?", options }] }] });
  await box.model.reply({ text: "Going there." });
  const turn = client.session.prompt({ sessionID, parts: parts("Deploy") });
  const request = (await until("question.asked")).at(-1).properties;
  assert.deepEqual(await client.question.list(), [request]);
  await client.question.reply({ requestID: request.id, answers: [["Staging"]] });
  assert.deepEqual((await until("question.replied")).at(-1).properties.answers, [["Staging"]]);
  assert.equal(textOf(await turn), "Going there.");
  assert.deepEqual(await client.session.todo({ sessionID }), todos);

  const shell = await client.session.shell({ sessionID, agent: "build", command: "echo $((6 * 7))" });
  assert.match(shell.parts.find((part) => part.type === "tool").state.output, /42/);
});

test("the project, its files and its config", async (t) => {
  const { box, client } = await connect(t);
  box.write("src/parser_util.py", "def parse(): pass\n");
  assert.equal((await client.global.health()).healthy, true);
  assert.equal((await client.path.get()).directory, box.project);
  assert.equal((await client.project.current()).worktree, box.project);
  assert.deepEqual((await client.file.list({ path: "." })).map(({ name, type }) => [name, type]), [["src", "directory"]]);
  assert.deepEqual(await client.file.read({ path: "src/parser_util.py" }), { type: "text", content: "def parse(): pass\n" });
  assert.deepEqual(await client.find.files({ query: "prsut" }), ["src/parser_util.py"]);
  assert.equal((await client.find.text({ pattern: "def \\w+" }))[0].submatches[0].match.text, "def parse");
  assert.deepEqual(await client.vcs.status(), []);
  assert.equal((await client.config.update({ config: { default_agent: "plan" } })).default_agent, "plan");
  assert.equal((await client.config.get()).model, "mock/scripted");
});

test("the SDK's older entry point", async (t) => {
  const { box, client } = await connect(t, createOlderClient);
  const { stream } = await client.event.subscribe({ sseMaxRetryAttempts: 1 });
  const until = reader(stream);
  await until("server.connected");
  const path = { id: (await client.session.create({ body: {} })).id };
  await box.model.reply({ text: "Hello." });
  assert.equal(textOf(await client.session.prompt({ path, body: { parts: parts("Hi") } })), "Hello.");
  await until("session.idle");
  assert.deepEqual((await client.session.messages({ path })).map(textOf), ["Hi", "Hello."]);
  assert.equal(await client.session.abort({ path }), true);
  assert.equal(await client.session.delete({ path }), true);
  assert.deepEqual(await client.session.list(), []);
});

test("commands, changes to files, undo, summaries and the server's inventory", async (t) => {
  const { box, client } = await connect(t);
  box.write("a.txt", "one\n");
  const git = "git init -qb main; git add .; git -c user.name=T -c user.email=t@example.invalid commit -qm first";
  execFileSync("sh", ["-c", git], { cwd: box.project, env: box.env });
  const { stream } = await client.global.event({ sseMaxRetryAttempts: 1 });
  const until = reader({ next: async () => stream.next().then(({ value, done }) => ({ value: value?.payload, done })) });
  const next = async (type) => (await until(type)).at(-1).properties;
  await until("server.connected");
  const { id: sessionID } = await client.session.create();

  await box.model.reply({ call: ["edit", { file_path: "a.txt", old_string: "one", new_string: "two" }] });
  await box.model.reply({ call: ["question", { questions: [{ id: "q", header: "Q", question: "More?" }] }] });
  await box.model.reply({ text: "Reviewed." });
  const reviewed = client.session.command({ sessionID, command: "review", arguments: "a.txt" });
  await client.permission.respond({ sessionID, permissionID: (await next("permission.asked")).id, response: "once" });
  await client.question.reject({ requestID: (await next("question.asked")).id });
  const changed = { file: "a.txt", additions: 1, deletions: 1, status: "modified" };
  assert.deepEqual(await next("session.diff"), { sessionID, diff: [changed] });
  const { info } = await reviewed;
  assert.match((await client.session.diff({ sessionID }))[0].patch, /\+two/);
  assert.match((await client.vcs.diff({ mode: "git" }))[0].patch, /\+two/);
  assert.deepEqual(await client.file.status(), [{ path: "a.txt", added: 1, removed: 1, status: "modified" }]);
  assert.equal((await client.vcs.get()).branch, "main");

  const content = () => readFileSync(join(box.project, "a.txt"), "utf8");
  await client.session.revert({ sessionID, messageID: info.parentID });
  assert.equal(content(), "one\n");
  await client.session.unrevert({ sessionID });
  assert.equal(content(), "two\n");
  assert.equal(await client.session.deleteMessage({ sessionID, messageID: info.id }), true);

  const model = { providerID: "mock", modelID: "scripted" };
  await box.model.reply({ text: "Written." });
  assert.equal(await client.session.init({ sessionID, ...model, messageID: "msg_init" }), true);
  await box.model.reply({ text: "In short." });
  assert.equal(await client.session.summarize({ sessionID, ...model }), true);
  assert.equal(textOf((await client.session.messages({ sessionID })).at(-1)), "In short.");
  const child = await client.session.create({ parentID: sessionID });
  assert.deepEqual(await client.session.children({ sessionID }), [child]);

  const names = (list) => list.map(({ name }) => name);
  assert.ok(names(await client.app.agents()).includes("build"));
  assert.ok(names(await client.command.list()).includes("init"));
  assert.deepEqual([await client.app.skills(), await client.mcp.status()], [[], {}]);
  assert.equal((await client.project.list())[0].worktree, box.project);
  assert.deepEqual((await client.provider.list()).connected, ["mock"]);
  assert.equal((await client.config.providers()).default.mock, "scripted");
  assert.equal(await client.auth.set({ providerID: "mock", auth: { type: "api", key: "not-a-key" } }), true);
  assert.equal(await client.auth.remove({ providerID: "mock" }), true);
  assert.equal(await client.global.dispose(), true);
});

test("the journal over a WebSocket replays, then goes live", async (t) => {
  const { box, client, url, token } = await connect(t);
  const { id: sessionID } = await client.session.create();
  const address = `${url.replace("http", "ws")}/session/${sessionID}/journal?after=0`;
  await assert.rejects(once(new WebSocket(address, ["tidebreak-v1", "tidebreak-token.wrong"]), "open"), /401/);

  await box.model.reply({ text: "one" });
  await box.model.reply({ text: "two" });
  await client.session.prompt({ sessionID, parts: parts("First") });
  const socket = new WebSocket(address, ["tidebreak-v1", `tidebreak-token.${token}`]);
  const messages = on(socket, "message");
  await once(socket, "open");
  assert.equal(socket.protocol, "tidebreak-v1");
  await client.session.prompt({ sessionID, parts: parts("Second") });

  const frames = [];
  const ofType = (type) => frames.filter((frame) => frame.event.type === type);
  while (ofType("turn_completed").length < 2) frames.push(JSON.parse((await messages.next()).value[0]));
  assert.deepEqual(frames.map((frame) => frame.seq), frames.map((_, index) => index + 1));
  assert.deepEqual(ofType("text_delta").map((frame) => [frame.event.text, frame.replayed]), [["one", true], ["two", undefined]]);

  socket.ping("there?");
  assert.equal(String(await once(socket, "pong")), "there?");
  socket.close(1000);
  assert.equal((await once(socket, "close"))[0], 1000);
});
