import assert from "node:assert/strict";
import { generateKeyPairSync, verify } from "node:crypto";
import { join } from "node:path";
import { mock, test } from "node:test";

import { AnthropicVertex } from "@anthropic-ai/vertex-sdk";
import { GoogleGenAI } from "@google/genai";

import { assertSame, claudeArguments, machine, requestOf } from "./support.mjs";

const GEMINI = "google-vertex/gemini-3.6-flash";
const LOGIN = ".config/gcloud/application_default_credentials.json";
const user = (refresh_token) =>
  JSON.stringify({
    type: "authorized_user",
    client_id: "c",
    client_secret: "s",
    refresh_token,
    quota_project_id: "paying",
  });
const token = (access_token) => ({ access_token, expires_in: 3600, token_type: "Bearer" });

test("requests with gcloud's login are those of the makers' SDKs", async (t) => {
  const cloud = await machine(t);
  cloud.write(join(cloud.home, LOGIN), user("logged-in"));
  cloud.write(join(cloud.home, ".config/gcloud/configurations/config_default"), "[core]\nproject = my-project\n");
  cloud.issue = ({ url, body }) =>
    url.host === "oauth2.googleapis.com" && body.includes("logged-in") ? token("ya29.user") : undefined;
  const headers = { authorization: "Bearer ya29.user", "x-goog-user-project": "paying" };
  const authClient = { getRequestHeaders: async () => new Headers(headers) };

  for (const location of ["global", "us-east5", "eu"]) {
    cloud.env.GOOGLE_CLOUD_LOCATION = location;
    const model = "claude-haiku-4-5@20251001";
    const claude = await cloud.turn(`google-vertex/${model}`);
    const client = (fetch) => new AnthropicVertex({ region: location, projectId: "my-project", authClient, fetch });
    assertSame(claude, await requestOf((fetch) => client(fetch).messages.create(claudeArguments(claude, model))));

    const gemini = await cloud.turn(GEMINI);
    const { contents, generationConfig, ...config } = JSON.parse(gemini.body);
    const theirs = await requestOf(async (fetch) => {
      const replaced = mock.method(globalThis, "fetch", fetch);
      const { models } = new GoogleGenAI({
        vertexai: true,
        project: "my-project",
        location,
        googleAuthOptions: { authClient },
      });
      const parameters = { model: GEMINI.split("/")[1], contents, config: { ...generationConfig, ...config } };
      await models.generateContentStream(parameters).finally(() => replaced.mock.restore());
    });
    assertSame(gemini, theirs);
  }
});

test("a service account signs its own token, and names the project", async (t) => {
  const cloud = await machine(t);
  const { privateKey, publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const account = {
    type: "service_account",
    project_id: "of-account",
    client_email: "coder@of-account.iam.gserviceaccount.com",
    private_key_id: "1",
    private_key: privateKey.export({ type: "pkcs8", format: "pem" }),
  };
  cloud.write("account.json", JSON.stringify(account));
  cloud.env.GOOGLE_APPLICATION_CREDENTIALS = join(cloud.project, "account.json");
  const { url, headers } = await cloud.turn("google-vertex/deepseek-ai/deepseek-v3.2-maas");
  assert.equal(url.pathname, "/v1/projects/of-account/locations/global/endpoints/openapi/chat/completions");
  const [head, claims, signature] = headers.authorization.replace("Bearer ", "").split(".");
  assert.ok(verify("sha256", Buffer.from(`${head}.${claims}`), publicKey, Buffer.from(signature, "base64url")));
  assert.equal(JSON.parse(Buffer.from(claims, "base64url")).scope, "https://www.googleapis.com/auth/cloud-platform");
});

test("a running server takes the machine's identity, a new token for a refused one, and a new login", async (t) => {
  const cloud = await machine(t, { model: GEMINI, provider: { "google-vertex": { options: { project: "p-1" } } } });
  const run = await cloud.sessions();
  assert.match((await run(1, 0))[0], /no valid credentials.*gcloud auth application-default login/);

  let issued = 0;
  cloud.issue = ({ url }) => {
    if (url.pathname.endsWith("/service-accounts/default/token")) {
      return [200, token(`ya29.machine${++issued}`), { "metadata-flavor": "Google" }];
    }
    if (url.host === "oauth2.googleapis.com") return token("ya29.user");
  };
  const bearers = async () => {
    for (const reply of await run(10)) assert.match(reply, /Done\./);
    return [cloud.calls.at(-1).headers.authorization, issued];
  };
  const refuse = (ending) =>
    (cloud.refuse = ({ headers }) => headers.authorization.endsWith(ending) && [401, "expired"]);
  assert.deepEqual(await bearers(), ["Bearer ya29.machine1", 1]);
  refuse("machine1");
  assert.deepEqual(await bearers(), ["Bearer ya29.machine2", 2]);
  refuse("machine2");
  cloud.write(join(cloud.home, LOGIN), user("logged-in"));
  assert.deepEqual(await bearers(), ["Bearer ya29.user", 2]);
});
