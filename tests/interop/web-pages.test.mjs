// Every page of the web app, on a desktop in the light theme and on a phone in the dark one: axe finds nothing serious,
// nothing is wider than the screen, and nothing comes from another host. SCREENSHOTS names a folder for pictures of them.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import axe from "axe-core";

import { button, composer, link, openApp, shows } from "./browser.mjs";

const SCREENS = [
  ["phone", { width: 390, height: 780 }, "dark"],
  ["desktop", { width: 1280, height: 800 }, "light"],
];

async function check(page, name, screens = SCREENS) {
  if (!(await page.evaluate("!!window.axe"))) await page.evaluate(axe.source);
  for (const [screen, size, colorScheme] of screens) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme });
    const faults = await page.evaluate(async () => {
      const { violations } = await axe.run({ iframes: false, resultTypes: ["violations"] });
      const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
      const wide = [...document.querySelectorAll("html, .scroll")].filter((box) => box.scrollWidth > box.clientWidth);
      const foreign = performance.getEntriesByType("resource").filter(({ name }) => !name.startsWith(origin));
      return [
        ...serious.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
        ...wide.map((box) => `too wide: ${box.className}`),
        ...foreign.map(({ name }) => `loaded ${name}`),
      ];
    });
    if (process.env.SCREENSHOTS)
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${screen}.png`) });
    assert.deepEqual(faults, [], `${name} on a ${screen}`);
  }
}

const SOURCE = "export function delay(attempt: number) {\n  const base = 250;\n  return base * 2 ** attempt;\n}\n";
const ANSWER = `The delay doubled without a limit, so the tenth retry waited over four minutes. It now stops at **30 seconds**:

\`\`\`ts
delay(3); // 2000
delay(10); // 30000
\`\`\`

- \`src/retry.ts\` has the cap.
- The callers need no change.`;
const call = (tool, input) => ({ call: [tool, input] });

test("the pages of a session", async (t) => {
  const { box, model, page, url, begin } = await openApp(t);
  box.write("src/retry.ts", SOURCE);
  await composer(page).fill("/");
  await page.getByRole("listbox").waitFor();
  await check(page, "new");

  const options = [
    { id: "a", label: "PostgreSQL", description: "Runs in production" },
    { id: "b", label: "SQLite" },
  ];
  const plan = "1. Move the parser into `config/`.\n2. Keep the old path working.\n3. Add a test for each format.";
  const waiting = [
    ["Upgrade the test runner", call("bash", { command: "npm install --save-dev vitest@latest && npm test" })],
    ["Split the config module", call("plan_exit", { title: "Split the module", plan }), { mode: "plan" }],
    ["Add a migration", call("question", { questions: [{ id: "q", question: "Which database is it for?", options }] })],
  ];
  for (const [title, reply, settings] of waiting) {
    await model.reply(reply);
    await begin(title, title, settings);
    await link(page, title).getByRole("img", { name: "waiting" }).waitFor();
  }
  await link(page, "Inbox").click();
  await check(page, "inbox");

  const todos = [
    { content: "Cap the delay", status: "completed" },
    { content: "Write the report", status: "in_progress" },
  ];
  const edit = {
    file_path: "src/retry.ts",
    old_string: "base * 2 ** attempt",
    new_string: "Math.min(base * 2 ** attempt, 30_000)",
  };
  await model.reply({ reasoning: "The backoff is the likely cause." }, call("read", { file_path: "src/retry.ts" }));
  await model.reply(call("edit", edit));
  await model.reply({ text: ANSWER });
  const id = await begin(
    "Cap the retry delay",
    "Uploads hang for minutes after a few failures. Find out why, and fix it.",
  );
  await page.goto(`${url}/s/${id}`);
  await button(page, "Allow").waitFor();
  await check(page, "approval");
  await button(page, "Allow").click();
  await page.locator(".hljs-number").first().waitFor();
  await button(page, "Send").waitFor();
  await check(page, "conversation");

  const report = "# Retry report\n\n| Attempt | Delay |\n|-|-|\n| 3 | 2 s |\n| 10 | 30 s |\n\n- [x] Capped\n";
  await page.getByLabel("Permission mode").selectOption("auto");
  await model.reply(call("todowrite", { todos }), call("write", { file_path: "output/report.md", content: report }));
  await model.reply({ text: "The report is ready." }, "hold");
  for (const [text, then] of [
    ["Write a report", "The report is ready."],
    ["Then open a pull request", "Queued"],
  ]) {
    await composer(page).fill(text);
    await composer(page).press("Enter");
    await shows(page, then);
  }
  await composer(page).fill("Mention the tests");
  await page.locator(".todos summary").click();
  await check(page, "busy");
  await button(page, "Withdraw").click();
  await model.release();
  await button(page, "Send").waitFor();

  await link(page, "Changes").click();
  await page.locator(".file-diff").first().waitFor();
  await check(page, "changes");
  await link(page, "Outputs").click();
  await page.getByRole("table").waitFor();
  await check(page, "outputs");
  await link(page, "Context").click();
  await page.getByRole("heading", { name: "Cache misses" }).waitFor();
  await check(page, "context");
  await button(page, "Session actions").click();
  await button(page, "Delete").click();
  await check(page, "dialog");
  await page.keyboard.press("Escape");

  await page.setViewportSize(SCREENS[0][1]);
  await button(page, "Show sessions").click();
  await check(page, "sessions", SCREENS.slice(0, 1));
});

test("the settings", async (t) => {
  const { page } = await openApp(t);
  await link(page, "Settings").click();
  for (const name of ["Providers", "Models", "MCP", "Search", "Exec", "Theme"]) {
    await link(page, name).click();
    await page.locator(".setting").first().waitFor();
    await check(page, name.toLowerCase());
  }
  await page.getByRole("combobox", { name: "Theme" }).selectOption("dark");
  await page.reload();
  await page.waitForFunction(() => getComputedStyle(document.documentElement).colorScheme === "dark");
});

test("the first run", async (t) => {
  const { page } = await openApp(t, { config: { provider: undefined, model: undefined } });
  await page.getByRole("region", { name: "Anthropic" }).waitFor();
  await check(page, "first-run");
});
