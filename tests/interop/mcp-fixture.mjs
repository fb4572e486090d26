// An MCP server on the official SDK, for both eras of the protocol. As a program it serves stdio: `serve` also takes
// clients that send `initialize`, and `reject` only those of revision 2026-07-28.

import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { once } from "node:events";
import { Readable } from "node:stream";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { createMcpHandler, fromJsonSchema, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

export const fixture = fileURLToPath(import.meta.url);
/** Config for this server as a program. */
export const program = (legacy = "serve") => ({ command: [process.execPath, fixture, legacy] });

const FORM = {
  type: "object",
  properties: {
    zone: { type: "string", title: "Zone", oneOf: ["eu", "us"].map((id) => ({ const: id, title: id.toUpperCase() })) },
    count: { type: "integer", title: "Count", minimum: 1, maximum: 5, default: 2 },
  },
  required: ["zone"],
};
const say = (text) => ({ content: [{ type: "text", text }] });
const object = (properties, required) => fromJsonSchema({ type: "object", properties, required });

export function makeServer() {
  const server = new McpServer({ name: "fixture", version: "1" });
  const asking = (question) => (context) => {
    const answer = context.mcpReq.inputResponses?.answer;
    return answer ? say(JSON.stringify(answer)) : inputRequired({ inputRequests: { answer: question } });
  };
  server.registerTool("deploy", {}, asking(inputRequired.elicit({ message: "Where to?", requestedSchema: FORM })));
  server.registerTool("pay", {}, asking(inputRequired.elicitUrl({ message: "Pay up", url: "https://pay.example/1" })));
  const inputSchema = object({ text: { type: "string", "x-mcp-header": "Text" } });
  server.registerTool("echo", { inputSchema }, ({ text }) => say(text));
  server.registerTool("crawl", { inputSchema: object({ quiet: { type: "boolean" } }) }, async ({ quiet }, { mcpReq }) => {
    for (let progress = 1; progress <= 20; progress++) {
      const params = { progressToken: mcpReq._meta.progressToken, progress, total: 20, message: "pages" };
      if (!quiet) await mcpReq.notify({ method: "notifications/progress", params });
      await setTimeout(300);
    }
    return say("crawled");
  });
  server.registerTool("grow", {}, () => {
    server.registerTool("grown", {}, () => say("new"));
    return say("ok");
  });
  const argsSchema = object({ file: { type: "string" }, focus: { type: "string" } }, ["file"]);
  server.registerPrompt("check", { description: "Check a file", argsSchema }, ({ file, focus }) => ({
    messages: [{ role: "user", content: { type: "text", text: `Check <${file}> for <${focus}>. See @private.txt` } }],
  }));
  server.registerResource("manual", "docs://manual", { description: "The manual" }, ({ href }) => ({
    contents: [{ uri: href, text: Array.from({ length: 3000 }, (_, at) => `line ${at}\n`).join("") }],
  }));
  return server;
}

/** Serves `/mcp` on a free port. `front` sees each request first, and returns true if it has answered. */
export async function listen(t, { legacy = "reject", front = () => false } = {}) {
  const handler = createMcpHandler(makeServer, { legacy });
  const server = createServer(async (request, response) => {
    if (await front(request, response)) return;
    const { method, headers } = request;
    const body = method === "POST" ? Readable.toWeb(request) : undefined;
    const answer = await handler.fetch(new Request(origin + request.url, { method, headers, body, duplex: "half" }));
    response.writeHead(answer.status, Object.fromEntries(answer.headers));
    for await (const chunk of answer.body ?? []) response.write(chunk);
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const origin = `http://127.0.0.1:${server.address().port}`;
  t.after(() => server.close().closeAllConnections());
  return origin;
}

if (process.argv[1] === fixture) {
  appendFileSync("starts.txt", "start\n");
  serveStdio(makeServer, { legacy: process.argv[2] });
}
