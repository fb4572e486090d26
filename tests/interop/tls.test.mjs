// A provider that Node serves over TLS and HTTP/2.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { lineReader, sandbox } from "./support.mjs";

test("more replies stream at once than each thread's connection has streams", async (t) => {
  const box = await sandbox(t);
  const path = join(box.home, ".config/tidecode/config.json");
  const config = JSON.parse(readFileSync(path));
  const { options } = config.provider.mock;
  const script = fileURLToPath(new URL("tls-front.mjs", import.meta.url));
  const front = spawn(process.execPath, [script, options.baseURL, box.root], { stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => front.kill());
  options.baseURL = `${(await lineReader(front.stdout)()).split(" ").at(-1)}/v1`;
  box.write(path, JSON.stringify(config));
  box.env.SSL_CERT_FILE = join(box.root, "certificate.pem");

  const { url, token } = await box.serve();
  const post = async (route, body) => {
    const headers = { authorization: `Bearer ${token}` };
    return (await fetch(url + route, { method: "POST", headers, body: JSON.stringify(body) })).json();
  };
  const count = 100 * Math.min(availableParallelism(), 8) + 20;
  const turns = [];
  for (let turn = 0; turn < count; turn++) {
    await box.model.reply({ text: "Over " }, "hold", { text: "TLS." });
    const { id } = await post("/session", {});
    turns.push(post(`/session/${id}/message`, { parts: [{ type: "text", text: "Go" }] }));
  }
  await box.model.request(count - 1);
  await box.model.release();
  for (const { parts } of await Promise.all(turns)) {
    assert.equal(parts.find(({ type }) => type === "text")?.text, "Over TLS.");
  }
});
