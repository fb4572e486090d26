// A sign-in's life after the flow itself, which tests/conformance covers: refreshes, failures and logout.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { listen } from "./mcp-fixture.mjs";
import { agent, tidecode } from "./mcp-support.mjs";
import { sandbox } from "./support.mjs";

/** A server that is its own issuer. Each refresh token works once. */
async function guarded(t) {
  const issuer = { issued: 0, refreshes: 0, valid: null, refresh: null, back: {}, resource: {}, metadata: {} };
  const front = async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, origin);
    const json = (body, status = 200, headers = {}) => response.writeHead(status, headers).end(JSON.stringify(body));
    switch (pathname) {
      case "/.well-known/oauth-protected-resource/mcp":
        return json({ resource: `${origin}/mcp`, authorization_servers: [origin], ...issuer.resource });
      case "/.well-known/oauth-authorization-server": {
        const endpoints = ["authorization", "token", "registration"].map((it) => [`${it}_endpoint`, `${origin}/${it}`]);
        const pkce = { code_challenge_methods_supported: ["S256"] };
        return json({ issuer: origin, ...Object.fromEntries(endpoints), ...pkce, ...issuer.metadata });
      }
      case "/registration":
        return json({ client_id: "client" }, 201);
      case "/authorization": {
        const back = new URLSearchParams({ code: "the-code", state: searchParams.get("state"), ...issuer.back });
        return json({}, 302, { location: `${searchParams.get("redirect_uri")}?${back}` });
      }
      case "/token": {
        const form = new URLSearchParams(await text(request));
        const isRefresh = form.get("grant_type") === "refresh_token";
        issuer.refreshes += isRefresh;
        if (isRefresh ? form.get("refresh_token") !== issuer.refresh : form.get("code") !== "the-code") {
          return json({ error: "invalid_grant" }, 400);
        }
        issuer.valid = `access-secret-${++issuer.issued}`;
        issuer.refresh = `refresh-secret-${issuer.issued}`;
        return json({ access_token: issuer.valid, refresh_token: issuer.refresh, expires_in: issuer.lifetime ?? 3600 });
      }
      default:
        if (issuer.allowsAnonymous) return false;
        if (request.headers.authorization !== `Bearer ${issuer.valid}`) return json({}, 401);
        if (request.method === "POST") await issuer.hold?.();
        return issuer.quotes && json(`no: ${request.headers.authorization}`, 500);
    }
  };
  const origin = await listen(t, { legacy: "stateless", front });
  const box = await sandbox(t, { permission: { allow: ["*"] }, logLevel: "debug" });
  // Tokens must outlast the process that signs in. The sandbox has no keychain, so they go to its file.
  delete box.env.TIDECODE_KEYCHAIN_MOCK;
  box.env.BROWSER = fileURLToPath(new URL("follow-link.mjs", import.meta.url));
  const servers = (...args) => tidecode(box, "mcp-server", ...args);
  assert.match((await servers("add", "s", "--url", `${origin}/mcp`)).stdout, /run `tidecode mcp-server login s`/);
  return { issuer, origin, box, servers };
}

test("a running server follows a login and a logout, and no token leaves the key store", async (t) => {
  const { issuer, box, servers } = await guarded(t);
  const { call, say } = await agent(box);
  assert.doesNotMatch(JSON.stringify((await say("hello")).tools), /mcp__s__/);
  for (const round of ["one", "two"]) {
    assert.match((await servers("login", "s")).stdout, /Signed in to s\.\ns +healthy/);
    assert.equal(await call("echo", { text: round }), round);
    assert.equal((await servers("logout", "s")).stdout, "Signed out of s.\n");
    assert.match(await call("echo", { text: round }), /^MCP server s: it needs a sign-in; .*login s` in a terminal$/);
  }
  assert.equal((await servers("logout", "s")).stdout, "There was no sign-in to s.\n");

  await servers("login", "s");
  assert.equal(await call("echo", { text: "three" }), "three");
  issuer.quotes = true;
  assert.match(await call("echo", { text: "four" }), /no: Bearer \[hidden\]/);
  const holders = () => {
    const files = readdirSync(box.home, { recursive: true, withFileTypes: true }).filter((file) => file.isFile());
    const holds = (file) => readFileSync(join(file.parentPath, file.name), "latin1").includes("-secret-");
    return files.filter(holds).map((file) => file.name);
  };
  assert.deepEqual(holders(), ["credentials.json"]);
  await servers("remove", "s");
  assert.deepEqual(holders(), []);
});

test("processes share one refresh of a refused token, and an ended sign-in says what to do", async (t) => {
  const { issuer, servers } = await guarded(t);
  await servers("login", "s");
  for (const refreshes of [1, 2]) {
    issuer.valid = null;
    for (const { stdout } of await Promise.all([1, 2, 3, 4].map(() => servers("list")))) assert.match(stdout, /healthy/);
    assert.equal(issuer.refreshes, refreshes);
  }
  Object.assign(issuer, { valid: null, refresh: null });
  assert.match((await servers("list")).stdout, /sign-in has ended .*invalid_grant.*mcp-server login s/);
  assert.match((await servers("login", "s")).stdout, /healthy/);
});

test("a sign-in that fails or is unsafe leaves the old one working", async (t) => {
  const { issuer, origin, servers } = await guarded(t);
  await servers("login", "s");
  for (const [change, stderr] of [
    [{ back: { error: "access_denied" } }, /refused \(access_denied\)/],
    [{ back: { code: "wrong" } }, /invalid_grant/],
    [{ back: { iss: `${origin}/other` } }, /the code comes from/],
    [{ resource: { resource: `${origin}/other` } }, /not its own address/],
    [{ metadata: { issuer: `${origin}/other` } }, /claims to be/],
    [{ metadata: { authorization_endpoint: "file:///page" } }, /needs https/],
    [{ metadata: { code_challenge_methods_supported: ["plain"] } }, /PKCE/],
    [{ metadata: { code_challenge_methods_supported: undefined } }, /PKCE/],
    [{ metadata: { registration_endpoint: null } }, /oauth\.client_id/],
  ]) {
    Object.assign(issuer, { back: {}, resource: {}, metadata: {} }, change);
    await assert.rejects(servers("login", "s"), { stderr });
  }
  assert.match((await servers("list")).stdout, /healthy/);
  assert.equal(issuer.issued, 1);
});

test("without a browser, the address is pasted, also for an attached server", async (t) => {
  const { box, servers } = await guarded(t);
  box.env.BROWSER = "false";
  const { call } = await agent(box);
  const login = servers("login", "s", "--attach");
  login.child.stderr.on("data", async (output) => {
    const page = /http:\S+authorization\S+/.exec(output)?.[0];
    if (page) login.child.stdin.write(`${(await fetch(page, { redirect: "manual" })).headers.get("location")}\n`);
  });
  assert.match((await login).stdout, /healthy/);
  assert.equal(await call("echo", { text: "in" }), "in");
});

test("a sign-in that has ended does not turn into anonymous use", async (t) => {
  const { issuer, servers } = await guarded(t);
  Object.assign(issuer, { allowsAnonymous: true, lifetime: 1 });
  await servers("login", "s");
  issuer.refresh = null;
  await setTimeout(1500);
  assert.match((await servers("list")).stdout, /degraded.*sign-in has ended .*invalid_grant/);
  await servers("logout", "s");
  assert.match((await servers("list")).stdout, /healthy/);
});

test("the advice quotes a server's name for a shell", async (t) => {
  const origin = await listen(t, { front: (_, response) => response.writeHead(401).end() });
  const box = await sandbox(t, { mcp: { "my docs;x": { url: `${origin}/mcp` } } });
  assert.match((await tidecode(box, "mcp-server", "list")).stdout, /run `tidecode mcp-server login 'my docs;x'`/);
});

test("a call in flight outlasts a login and a logout", async (t) => {
  const { issuer, box, servers } = await guarded(t);
  await servers("login", "s");
  const { call, start } = await agent(box);
  assert.equal(await call("echo", { text: "first" }), "first");
  for (const action of ["login", "logout"]) {
    const held = new Promise((arrived) => (issuer.hold = () => new Promise(arrived)));
    const result = await start("echo", { text: action });
    const release = await held;
    issuer.hold = null;
    await servers(action, "s", "--attach");
    release();
    assert.equal(await result(), action);
  }
});

test("a logout forgets the tokens of an earlier address", async (t) => {
  const { origin, box, servers } = await guarded(t);
  const moveTo = (path) => box.write(".mcp.json", JSON.stringify({ mcpServers: { moved: { url: origin + path } } }));
  moveTo("/mcp");
  await tidecode(box, "trust");
  await servers("login", "moved");
  moveTo("/new");
  await tidecode(box, "trust");
  assert.equal((await servers("logout", "moved")).stdout, "Signed out of moved.\n");
  assert.equal((await servers("logout", "s")).stdout, "There was no sign-in to s.\n");
  await assert.rejects(servers("logout", "unknown"), { stderr: /there is no MCP server unknown/ });
});
