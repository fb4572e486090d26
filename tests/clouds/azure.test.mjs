import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import OpenAI, { AzureOpenAI } from "openai";

import { assertSame, machine, requestOf } from "./support.mjs";

const MODEL = "azure/my-deployment";
const BASE = "https://acme.openai.azure.com/openai/v1";
const SCOPE = "https://ai.azure.com/.default";
const provider = { azure: { options: { resourceName: "acme" } } };
const seconds = () => Math.floor(Date.now() / 1000);

test("requests with a key or a service principal's token are those of OpenAI's SDK", async (t) => {
  const cloud = await machine(t, { provider });
  Object.assign(cloud.env, { AZURE_TENANT_ID: "tenant", AZURE_CLIENT_ID: "client", AZURE_CLIENT_SECRET: "its-secret" });
  cloud.issue = () => ({ token_type: "Bearer", access_token: "of-principal", expires_in: 3600, ext_expires_in: 3600 });
  const withToken = await cloud.turn(MODEL);
  const client = (fetch) => new OpenAI({ baseURL: BASE, apiKey: async () => "of-principal", fetch });
  assertSame(withToken, await requestOf((fetch) => client(fetch).responses.create(JSON.parse(withToken.body))));
  const [{ url, body }, ...later] = cloud.lookUps;
  assert.deepEqual([url.href, later], ["https://login.microsoftonline.com/tenant/oauth2/v2.0/token", []]);
  assert.equal(new URLSearchParams(body).get("scope"), SCOPE);

  cloud.configure({});
  Object.assign(cloud.env, { AZURE_OPENAI_ENDPOINT: "https://acme.openai.azure.com/", AZURE_OPENAI_API_KEY: "a-key" });
  const withKey = await cloud.turn(MODEL);
  const keyed = (fetch) => new AzureOpenAI({ baseURL: BASE, apiKey: "a-key", apiVersion: "v1", fetch });
  const theirs = await requestOf((fetch) => keyed(fetch).responses.create(JSON.parse(withKey.body)));
  // This client insists on a version, which the v1 API does not need.
  assertSame(withKey, { ...theirs, url: theirs.url.replace("?api-version=v1", "") });
  assert.equal(cloud.lookUps.length, 1);
});

test("the Azure CLI gets no secret, and is asked again when its token is about to end", async (t) => {
  const cloud = await machine(t, { model: MODEL, provider });
  cloud.env.OTHER_API_KEY = "a-secret";
  const log = join(cloud.root, "az-log");
  const logIn = (accessToken, expires_on) => {
    const answer = JSON.stringify({ accessToken, expires_on, tokenType: "Bearer" });
    cloud.install("az", `echo "$* \${OTHER_API_KEY:-withheld}" >> ${log}; echo '${answer}'`);
  };
  const run = await cloud.sessions();
  logIn("ending", seconds());
  await run(1);
  logIn("lasting", seconds() + 3600);
  await run(10);
  assert.deepEqual(
    cloud.calls.map(({ headers }) => headers.authorization),
    ["Bearer ending", ...Array(10).fill("Bearer lasting")],
  );
  assert.equal(readFileSync(log, "utf8"), `account get-access-token -o json --scope ${SCOPE} withheld\n`.repeat(2));
  assert.deepEqual(cloud.lookUps, []);
});

test("a machine's or a workload's identity serves, and without any the error names the login", async (t) => {
  const cloud = await machine(t, { provider });
  cloud.issue = () => [400, "no identity"];
  assert.match((await cloud.tidecode("run", "-m", MODEL, "Hi")).stderr, /az not found.*run `az login`/);

  cloud.issue = ({ url, body }) => {
    const name =
      url.pathname === "/metadata/identity/oauth2/token"
        ? "machine"
        : new URLSearchParams(body).get("client_assertion");
    const lifetime =
      name === "machine"
        ? { expires_on: `${seconds() + 3600}`, resource: "" }
        : { expires_in: 3600, ext_expires_in: 3600 };
    return { token_type: "Bearer", access_token: `of-${name}`, ...lifetime };
  };
  assert.equal((await cloud.turn(MODEL)).headers.authorization, "Bearer of-machine");

  cloud.write("federated", "workload");
  const file = join(cloud.project, "federated");
  Object.assign(cloud.env, { AZURE_TENANT_ID: "tenant", AZURE_CLIENT_ID: "client", AZURE_FEDERATED_TOKEN_FILE: file });
  assert.equal((await cloud.turn(MODEL)).headers.authorization, "Bearer of-workload");
});
