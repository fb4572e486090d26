import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { mock, test } from "node:test";

import { AnthropicBedrock, AnthropicBedrockMantle } from "@anthropic-ai/bedrock-sdk";
import { getAuthHeaders } from "@anthropic-ai/bedrock-sdk/core/aws-auth";
import OpenAI from "openai";
import { bedrock } from "openai/providers/bedrock";

import { assertSame, claudeArguments, machine, requestOf } from "./support.mjs";

const MODEL = "amazon-bedrock/global.anthropic.claude-opus-5";
const keyOf = (name, token = `${name}-session-token`) => ({ id: `AKID${name}`, secret: `${name}/secret+key`, token });
const inAnHour = () => new Date(Date.now() + 3_600_000).toISOString().replace(/\.\d+/, "");
const asJson = ({ id, secret, token }, Expiration = inAnHour()) => ({
  AccessKeyId: id,
  SecretAccessKey: secret,
  SessionToken: token,
  Token: token,
  Expiration,
});

/** Has the SDK sign the same request at the same second. */
async function assertSigned({ method, url, headers, body }, key, regionName, serviceName = "bedrock") {
  const names = headers.authorization.match(/SignedHeaders=([^,]+)/)[1].split(";");
  const unsigned = names.filter((name) => !name.startsWith("x-amz-")).map((name) => [name, headers[name]]);
  const now = new Date(headers["x-amz-date"].replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:"));
  const credentials = { awsAccessKey: key.id, awsSecretAccessKey: key.secret, awsSessionToken: key.token };
  mock.timers.enable({ apis: ["Date"], now });
  const signed = await getAuthHeaders(
    { method, headers: Object.fromEntries(unsigned), body },
    { url: url.href, regionName, serviceName, ...credentials },
  ).finally(() => mock.timers.reset());
  for (const name of ["authorization", "x-amz-content-sha256", "x-amz-security-token"]) {
    assert.equal(headers[name], signed[name], name);
  }
}

test("requests and signatures are those of the makers' SDKs", async (t) => {
  const cloud = await machine(t);
  const key = keyOf("env");
  const awsRegion = "eu-west-1";
  Object.assign(cloud.env, {
    AWS_REGION: awsRegion,
    AWS_ACCESS_KEY_ID: key.id,
    AWS_SECRET_ACCESS_KEY: key.secret,
    AWS_SESSION_TOKEN: key.token,
  });
  // The SDK's own default is a later version of the API.
  const defaultHeaders = { "anthropic-version": "2023-06-01" };
  const claude = (Client) => (model, ours, fetch) =>
    new Client({ awsRegion, skipAuth: true, defaultHeaders, fetch }).messages.create(claudeArguments(ours, model));
  const gpt = (endpoint) => (_, ours, fetch) => {
    const client = new OpenAI({ provider: bedrock({ region: awsRegion, endpoint, apiKey: "unused" }), fetch });
    return client.responses.create(JSON.parse(ours.body));
  };
  const cases = [
    ["global.anthropic.claude-opus-5", "bedrock", claude(AnthropicBedrock)],
    ["eu.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock", claude(AnthropicBedrock)],
    ["arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2", "bedrock", claude(AnthropicBedrock)],
    ["anthropic.claude-opus-5", "bedrock-mantle", claude(AnthropicBedrockMantle)],
    ["openai.gpt-5.6-sol", "bedrock-mantle", gpt("mantle")],
    ["global.openai.gpt-5.6-sol", "bedrock", gpt("runtime")],
  ];
  for (const [model, service, call] of cases) {
    const ours = await cloud.turn(`amazon-bedrock/${model}`);
    assertSame(ours, await requestOf((fetch) => call(model, ours, fetch)));
    await assertSigned(ours, key, awsRegion, service);
  }
  assert.deepEqual(cloud.lookUps, []);

  cloud.env.AWS_BEARER_TOKEN_BEDROCK = "a-bedrock-key";
  cloud.configure({ provider: { "amazon-bedrock": { options: { headers: { "anthropic-beta": "one, two" } } } } });
  const ours = await cloud.turn(MODEL);
  const { anthropic_beta: _, ...rest } = claudeArguments(ours, MODEL.split("/")[1]);
  const options = { awsRegion, apiKey: "a-bedrock-key", defaultHeaders: { "anthropic-beta": "one, two" } };
  assertSame(ours, await requestOf((fetch) => new AnthropicBedrock({ ...options, fetch }).messages.create(rest)));
});

test("a profile gives its region, and a key, a role, an SSO session or a helper's answer", async (t) => {
  const cloud = await machine(t);
  const [fixed, role, sso, helper] = [keyOf("fixed", null), keyOf("role"), keyOf("sso"), keyOf("helper")];
  cloud.write(
    join(cloud.home, ".aws/config"),
    `[default]\nregion = eu-west-1\naws_access_key_id = ${fixed.id}\naws_secret_access_key = ${fixed.secret}
[profile role]\nregion = eu-west-1\nsource_profile = default\nrole_arn = arn:aws:iam::123456789012:role/coder
[profile sso]\nregion = eu-west-1\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = coder
[profile helper]\nregion = eu-west-1\ncredential_process = helper
[sso-session work]\nsso_region = eu-west-1\nsso_start_url = https://work.example.invalid/start\n`,
  );
  cloud.install("helper", `echo '${JSON.stringify({ Version: 1, ...asJson(helper) })}'`);
  cloud.issue = ({ url, headers, body }) => {
    if (url.host === "sts.eu-west-1.amazonaws.com" && body.includes("Action=AssumeRole")) {
      const fields = Object.entries(asJson(role)).map(([name, value]) => `<${name}>${value}</${name}>`);
      const result = `<AssumeRoleResult><Credentials>${fields.join("")}</Credentials></AssumeRoleResult>`;
      return `<AssumeRoleResponse>${result}</AssumeRoleResponse>`;
    }
    if (url.host.startsWith("portal.sso.") && headers["x-amz-sso_bearer_token"] === "sso-login") {
      const expiration = Date.now() + 3_600_000;
      return {
        roleCredentials: { accessKeyId: sso.id, secretAccessKey: sso.secret, sessionToken: sso.token, expiration },
      };
    }
  };
  await assertSigned(await cloud.turn(MODEL), fixed, "eu-west-1");

  cloud.env.AWS_PROFILE = "role";
  await assertSigned(await cloud.turn(MODEL), role, "eu-west-1");
  assert.match(cloud.lookUps[0].headers.authorization, /Credential=AKIDfixed\//);

  cloud.env.AWS_PROFILE = "sso";
  assert.match((await cloud.tidecode("run", "-m", MODEL, "Hi")).stderr, /no valid credentials.*run `aws sso login`/);
  const cache = join(cloud.home, ".aws/sso/cache", `${createHash("sha1").update("work").digest("hex")}.json`);
  cloud.write(cache, JSON.stringify({ accessToken: "sso-login", expiresAt: inAnHour() }));
  await assertSigned(await cloud.turn(MODEL), sso, "eu-west-1");

  Object.assign(cloud.env, { AWS_ACCESS_KEY_ID: "AKIDother", AWS_SECRET_ACCESS_KEY: "other" });
  cloud.configure({ provider: { "amazon-bedrock": { options: { profile: "helper" } } } });
  await assertSigned(await cloud.turn(MODEL), helper, "eu-west-1");
  assert.equal(cloud.lookUps.length, 2);
});

test("sessions share the machine's role, which is fetched again once it is refused", async (t) => {
  const cloud = await machine(t, { model: MODEL });
  let issued = 0;
  cloud.issue = ({ url }) => {
    if (url.pathname === "/latest/api/token") return [200, "imds", { "x-aws-ec2-metadata-token-ttl-seconds": "21600" }];
    if (url.pathname.endsWith("/security-credentials/")) return "coder";
    if (url.pathname.endsWith("/coder")) return { Code: "Success", ...asJson(keyOf(`machine${++issued}`)) };
  };
  const run = await cloud.sessions();
  for (const reply of await run(20)) assert.match(reply, /Done\./);
  assert.equal(issued, 1);

  const expired = { message: "The security token included in the request is expired" };
  cloud.refuse = ({ headers }) => headers.authorization.includes("AKIDmachine1/") && [403, expired];
  for (const reply of await run(20)) assert.match(reply, /Done\./);
  assert.equal(issued, 2);
  await assertSigned(cloud.calls.at(-1), keyOf("machine2"), "us-east-1");

  cloud.refuse = ({ headers }) => [403, { message: `No access for ${headers["x-amz-security-token"]}` }];
  assert.match((await run(1, 0))[0], /No access for \[hidden\].*needs access to the model/);
});

test("a subagent, a summary and a fork are signed as any other request", async (t) => {
  const cloud = await machine(t, { model: MODEL, permission: { allow: ["*"] } });
  const key = keyOf("env", null);
  Object.assign(cloud.env, { AWS_ACCESS_KEY_ID: key.id, AWS_SECRET_ACCESS_KEY: key.secret });
  const post = await cloud.server();
  const say = async (id, text) =>
    JSON.stringify(await post(`/session/${id}/message`, { parts: [{ type: "text", text }] }));
  await cloud.model.reply({ call: ["task", { description: "A job", prompt: "Help", subagent_type: "general" }] });
  for (const text of ["Helped.", "Done.", "More.", "The summary.", "Forked."]) await cloud.model.reply({ text });
  const { id } = await post("/session", {});
  assert.match(await say(id, "Go"), /Done\./);
  await say(id, "Go on");
  await post(`/session/${id}/summarize`, {});
  assert.match(await say((await post(`/session/${id}/fork`, {})).id, "Again"), /Forked\./);
  assert.match(cloud.calls.at(-1).body, /The summary\./);
  for (const call of cloud.calls) {
    claudeArguments(call, MODEL);
    await assertSigned(call, key, "us-east-1");
  }
});

test("credentials are looked for only once one of the cloud's models is chosen", async (t) => {
  const provider = { "amazon-bedrock": {}, "google-vertex": {}, azure: { options: { resourceName: "acme" } } };
  const cloud = await machine(t, { provider });
  const mark = join(cloud.root, "asked");
  for (const tool of ["az", "helper"]) cloud.install(tool, `echo > ${mark}`);
  cloud.write(join(cloud.home, ".aws/config"), "[default]\ncredential_process = helper\n");
  for (const command of ["providers", "models", "doctor"]) await cloud.tidecode(command);
  assert.match((await cloud.tidecode("provider", "list")).stdout, /amazon-bedrock +enabled +credential: cloud/);
  cloud.configure({});
  assert.match((await cloud.tidecode("run", "Hi")).stderr, /no model is set up/);
  assert.deepEqual([existsSync(mark), cloud.lookUps, cloud.calls], [false, [], []]);

  await cloud.tidecode("run", "-m", MODEL, "Hi");
  assert.ok(existsSync(mark));
});

test("a credential_process inherits variables, but no stored key", async (t) => {
  const cloud = await machine(t);
  const seen = join(cloud.root, "seen");
  const answer = JSON.stringify({ Version: 1, ...asJson(keyOf("helper")) });
  cloud.install("helper", `export -p > ${seen}; echo '${answer}'`);
  cloud.write(join(cloud.home, ".aws/config"), "[default]\nregion = eu-west-1\ncredential_process = helper\n");
  cloud.env.VAULT_TOKEN = "passed-on";
  const setKey = ["provider", "set-key", "anthropic"];
  execFileSync(process.env.TIDECODE_BINARY, setKey, { env: cloud.env, input: "stored-key", stdio: "pipe" });
  await cloud.turn(MODEL);
  const variables = readFileSync(seen, "utf8");
  assert.match(variables, /VAULT_TOKEN=.?passed-on/);
  assert.doesNotMatch(variables, /stored-key/);
});
