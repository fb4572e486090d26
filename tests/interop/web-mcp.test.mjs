// An MCP server's prompt and question in the browser.

import assert from "node:assert/strict";
import { test } from "node:test";

import { button, composer, openApp, say, shows } from "./browser.mjs";
import { program } from "./mcp-fixture.mjs";

test("a prompt is suggested and sent, and a server's form is answered", async (t) => {
  const { model, page, api } = await openApp(t, { config: { mcp: { s: program() }, permission: { allow: ["*"] } } });
  await api("GET", "/mcp");
  await model.reply({ call: ["mcp__s__deploy", {}] });
  await model.reply({ text: "Deployed." });
  await composer(page).pressSequentially("/s:");
  await shows(page, "Check a file");
  await say(page, "/s:check a.rs");
  await page.getByText("MCP server s asks: Where to?").waitFor();
  await page.getByRole("radio", { name: "US" }).check();
  await page.getByLabel("Your own answer").fill("4");
  await button(page, "Answer").click();
  await shows(page, "Deployed.");
  const { messages } = await model.request(1);
  assert.match(JSON.stringify(messages), /Check <a.rs>/);
  assert.match(messages.at(-1).content, /"zone":"us","count":4/);
});
