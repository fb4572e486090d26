// A machine whose every way out leads to a stand-in: HTTPS through a proxy that connects only to it, and each cloud's
// metadata service by its variable. Replies of models come from the scripted model.

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { EventStreamCodec } from "@smithy/eventstream-codec";

import { binary, sandbox } from "../interop/support.mjs";

const HOSTS = [
  ...["us-east-1", "eu-west-1"].flatMap((region) => [`*.${region}.amazonaws.com`, `*.${region}.api.aws`]),
  "portal.sso.eu-west-1.amazonaws.com",
  ...["oauth2", "aiplatform", "us-east5-aiplatform", "aiplatform.eu.rep"].map((name) => `${name}.googleapis.com`),
  "acme.openai.azure.com",
  "login.microsoftonline.com",
];
const SCRIPTED_ROUTES = [
  [/(invoke-with-response-stream|streamRawPredict|\/messages)$/, "messages"],
  [/\/responses$/, "responses"],
  [/\/chat\/completions$/, "chat/completions"],
  [/:streamGenerateContent$/, "models/scripted:streamGenerateContent?alt=sse"],
];

/** Server-sent events as Bedrock frames them, by AWS's own encoder. */
function eventStream(events) {
  const codec = new EventStreamCodec((bytes) => Buffer.from(bytes).toString(), Buffer.from);
  const headers = {
    ":message-type": { type: "string", value: "event" },
    ":event-type": { type: "string", value: "chunk" },
    ":content-type": { type: "string", value: "application/json" },
  };
  const frame = ([, data]) => {
    const body = Buffer.from(JSON.stringify({ bytes: Buffer.from(data).toString("base64"), p: "abcdef" }));
    return codec.encode({ headers, body });
  };
  return Buffer.concat([...events.matchAll(/^data: (.*)$/gm)].map(frame));
}

export async function machine(t, config = {}) {
  const box = await sandbox(t);
  const configPath = join(box.home, ".config/tidecode/config.json");
  const scripted = JSON.parse(readFileSync(configPath)).provider.mock.options.baseURL;
  const configure = (config) => box.write(configPath, JSON.stringify(config));
  configure(config);

  const names = HOSTS.map((host) => `DNS:${host}`).join(",");
  const make = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem
    -subj /CN=scratch -addext subjectAltName=${names} -addext basicConstraints=critical,CA:FALSE`;
  execFileSync("openssl", make.split(/\s+/), { cwd: box.root, stdio: "ignore" });
  const [key, cert] = ["key.pem", "certificate.pem"].map((name) => readFileSync(join(box.root, name)));

  const cloud = {
    ...box,
    configure,
    /** Requests for a model's reply, and all others. */
    calls: [],
    lookUps: [],
    /** Answers any other request with a body, or with `[status, body, headers]`. */
    issue: () => undefined,
    /** May refuse a request for a reply, with `[status, body]`. */
    refuse: () => undefined,
  };
  const answer = async (request) => {
    const route = SCRIPTED_ROUTES.find(([ending]) => ending.test(request.url.pathname))?.[1];
    (route ? cloud.calls : cloud.lookUps).push(request);
    if (!route) return cloud.issue(request) ?? [404, "no such route"];
    const refusal = cloud.refuse(request);
    if (refusal) return refusal;
    const body = JSON.stringify({ model: "scripted", stream: true, ...JSON.parse(request.body) });
    const reply = await fetch(`${scripted}/${route}`, {
      method: "POST",
      body: route.includes(":") ? request.body : body,
    });
    const events = await reply.text();
    return request.url.pathname.endsWith("invoke-with-response-stream") && reply.ok
      ? [200, eventStream(events), { "content-type": "application/vnd.amazon.eventstream" }]
      : [reply.status, events, { "content-type": "text/event-stream" }];
  };
  const handle = async (incoming, outgoing) => {
    const { method, headers, socket } = incoming;
    const url = new URL(incoming.url, `${socket.encrypted ? "https" : "http"}://${headers.host}`);
    const answered = await answer({ method, url, headers, body: await text(incoming) });
    const [status, body, extra] = Array.isArray(answered) ? answered : [200, answered];
    outgoing
      .writeHead(status, extra)
      .end(typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body));
  };
  const secure = https.createServer({ key, cert }, handle);
  const plain = http.createServer(handle).on("connect", (_, client) => {
    const onward = connect(secure.address().port, "127.0.0.1");
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    client.on("error", () => onward.destroy()).pipe(onward);
    onward.on("error", () => client.destroy()).pipe(client);
  });
  for (const server of [secure, plain]) {
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    t.after(() => server.close());
  }
  const address = `127.0.0.1:${plain.address().port}`;
  Object.assign(box.env, {
    // No tool of this machine's is found, such as `az`.
    PATH: join(box.root, "bin"),
    SSL_CERT_FILE: join(box.root, "certificate.pem"),
    HTTPS_PROXY: `http://${address}`,
    AWS_EC2_METADATA_DISABLED: "false",
    AWS_EC2_METADATA_SERVICE_ENDPOINT: `http://${address}`,
    GCE_METADATA_HOST: address,
    AZURE_POD_IDENTITY_AUTHORITY_HOST: `http://${address}`,
  });

  /** Puts a shell script on the PATH. */
  cloud.install = (name, script) => {
    box.write(join(box.root, "bin", name), `#!/bin/sh\n${script}\n`);
    chmodSync(join(box.root, "bin", name), 0o755);
  };
  cloud.install("sh", 'exec /bin/sh "$@"');

  cloud.tidecode = (...args) =>
    new Promise((resolve) => {
      const done = (error, stdout, stderr) => resolve({ failed: error !== null, stdout, stderr });
      execFile(binary, args, { cwd: box.project, env: box.env }, done).stdin.end();
    });

  /** A turn with a call and its result. Gives its last request. */
  cloud.turn = async (model) => {
    box.write("a.txt", "hello");
    await box.model.reply({ reasoning: "Look." }, { call: ["read", { file_path: "a.txt" }] });
    await box.model.reply({ text: "It says hello." });
    const { stdout, stderr } = await cloud.tidecode("run", "-m", model, "What is in a.txt?");
    assert.equal(stdout, "It says hello.\n", stderr);
    return cloud.calls.at(-1);
  };

  /** Starts a server. Gives a function that posts to it. */
  cloud.server = async () => {
    const { url, token } = await box.serve();
    const headers = { authorization: `Bearer ${token}` };
    return async (route, body) =>
      (await fetch(url + route, { method: "POST", headers, body: JSON.stringify(body) })).json();
  };

  /** Starts a server. Gives a function that runs some sessions at once, and gives their replies as text. */
  cloud.sessions = async () => {
    const post = await cloud.server();
    const one = async () => {
      const { id } = await post("/session", {});
      return JSON.stringify(await post(`/session/${id}/message`, { parts: [{ type: "text", text: "Go" }] }));
    };
    return async (count, replies = count) => {
      for (let reply = 0; reply < replies; reply++) await box.model.reply({ text: "Done." });
      return Promise.all(Array.from({ length: count }, one));
    };
  };
  return cloud;
}

/** The request that an SDK makes, when `call` gives it this `fetch`. Nothing is sent. */
export async function requestOf(call) {
  let request;
  const fetch = async (url, init) => {
    request = { url: String(url), headers: Object.fromEntries(new Headers(init.headers)), body: init.body };
    return new Response("", { headers: { "content-type": "text/event-stream" } });
  };
  await call(fetch);
  return request;
}

/** The same address, the same body, and the same value or none for each header that a cloud reads. */
export function assertSame(ours, theirs) {
  assert.equal(ours.url.href, theirs.url);
  assert.deepEqual(JSON.parse(ours.body), JSON.parse(theirs.body));
  const names = ["content-type", "anthropic-version", "api-key", "x-api-key", "x-goog-api-key", "x-goog-user-project"];
  if (!ours.headers["x-amz-date"]) names.push("authorization");
  for (const name of names) assert.equal(ours.headers[name], theirs.headers[name], name);
}

/** A request for Claude, as the arguments of `messages.create`. Only its last block has a marker for the cache. */
export function claudeArguments(request, model) {
  const body = JSON.parse(request.body);
  if (!body.model) {
    const marked = body.messages.flatMap(({ content }) => content).filter((block) => block.cache_control);
    assert.deepEqual(marked, [body.messages.at(-1).content.at(-1)]);
    assert.equal(body.cache_control, undefined);
  }
  return { ...body, model, stream: true };
}
