// In the web app, an answer applies only to the ask that the user saw.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { bash, button, gone, link, openApp, say, shows } from "./browser.mjs";
import { aim, armed, doubleClick, GAPS_MS, watchWrites } from "./clicks.mjs";

const card = (page, text) => page.locator(".ask", { hasText: text });
const commands = (page) => page.locator(".ask pre").allInnerTexts();

for (const name of ["Allow", "Reject"]) {
  test(`a double click on ${name} answers one ask of a session`, async (t) => {
    const { model, page } = await openApp(t);
    // With a full screen, each ask appears in the place of the last.
    await model.reply({ text: "A line.\n\n".repeat(40) }, bash("touch made0"));
    for (const number of [1, 2, 3]) await model.reply(bash(`touch made${number}`));
    await say(page, "Go");
    await card(page, "made0").waitFor();
    const writes = watchWrites(page);
    for (const [at, gap] of GAPS_MS.entries()) {
      await doubleClick(button(card(page, `made${at}`), name), gap);
      assert.equal((await writes()).length, 1, `${gap} ms`);
      await card(page, `made${at + 1}`).waitFor();
    }
  });

  test(`a double click on ${name} answers one ask of the inbox`, async (t) => {
    const { model, page, begin } = await openApp(t);
    await link(page, "Inbox").click();
    for (const number of [0, 1, 2, 3]) {
      await model.reply(bash(`touch made${number}`));
      await begin(`Session ${number}`, "Go");
      await card(page, `made${number}`).waitFor();
    }
    const writes = watchWrites(page);
    for (const [at, gap] of GAPS_MS.entries()) {
      await model.reply({ text: "Done." });
      await doubleClick(button(card(page, `made${at}`), name), gap);
      assert.equal((await writes()).length, 1, `${gap} ms`);
    }
    await gone(card(page, "made2"));
    assert.deepEqual(await commands(page), ["touch made3"]);
  });
}

test("an older session's new ask goes to the end of the inbox", async (t) => {
  const { box, model, page, begin } = await openApp(t);
  await link(page, "Inbox").click();
  await model.reply("hold", bash("touch late"));
  await begin("Older", "Go");
  await model.request(0);
  await model.reply(bash("touch early"));
  await begin("Newer", "Go");
  const { x, y } = await aim(button(card(page, "early"), "Allow"));
  await model.release();
  await card(page, "late").waitFor();
  assert.deepEqual(await commands(page), ["touch early", "touch late"]);
  await page.reload();
  await armed(button(card(page, "early"), "Allow"));
  assert.deepEqual(await commands(page), ["touch early", "touch late"]);

  await model.reply({ text: "Done." });
  await page.mouse.click(x, y);
  await model.request(2);
  assert.deepEqual(
    ["early", "late"].map((name) => existsSync(join(box.project, name))),
    [true, false],
  );
});

test("a card that slides under a resting pointer does not take its click", async (t) => {
  const { model, page, api, begin } = await openApp(t);
  await link(page, "Inbox").click();
  for (const name of ["first", "second"]) {
    await model.reply(bash(`touch ${name}`));
    await begin("Work", "Go");
    await card(page, name).waitFor();
  }
  const { x, y } = await aim(button(card(page, "first"), "Allow"));
  const asks = await api("GET", "/permission");
  await model.reply({ text: "Done." });
  const first = asks.find((ask) => ask.patterns.includes("touch first"));
  await api("POST", `/permission/${first.id}/reply`, { reply: "once" });
  await gone(card(page, "first"));
  await armed(button(card(page, "second"), "Allow"));
  const writes = watchWrites(page);
  await page.mouse.click(x, y);
  await page.getByText("That changed under the pointer").waitFor();
  assert.deepEqual(await writes(), []);
});

test("no question is skipped without the user saying so", async (t) => {
  const { model, page } = await openApp(t);
  const questions = ["door", "roof", "wall"].map((id) => ({ id, question: `Which ${id}?` }));
  await model.reply({ call: ["question", { questions }] });
  await model.reply({ text: "Thanks." });
  await say(page, "Ask me");
  await button(page, "Answer").click();
  await shows(page, "3 questions still need an answer.");
  await page.keyboard.type("Oak\n");
  await shows(page, "2 questions still need an answer.");
  await page.keyboard.type("Slate\n\n\n");
  await button(page, "Skip 1 question").click();
  assert.match((await model.request(1)).messages.at(-1).content, /door\? Oak\n.*roof\? Slate\n.*wall\? \(skipped\)/);
});

test("an approval dims no code, and spells out what cannot be seen", async (t) => {
  const { model, page } = await openApp(t);
  await model.reply(bash(`echo \u202ea\u00a0# \u{e0041}❤️ \\\r\n# b${"\n".repeat(20)}touch c`));
  for (const [file_path, content] of [
    ["mixed.txt", "one\r\n\u200btwo\n"],
    ["windows.txt", "\ufeffone\r\ntwo\r\nend"],
  ]) {
    await model.reply({ call: ["write", { file_path, content }] });
  }
  await say(page, "Go");
  await shows(page, "The command has 22 lines.");
  assert.equal((await commands(page))[0].split("\n")[0], String.raw`echo \u{202e}a\u{a0}# \u{e0041}❤️ \\u{d}`);
  await button(page, "Reject").click();
  await card(page, "mixed.txt").waitFor();
  assert.deepEqual(await page.locator(".ask .added").allTextContents(), ["+one\\u{d}", "+\\u{200b}two"]);
  await button(page, "Reject").click();
  await card(page, "windows.txt").waitFor();
  assert.deepEqual(await page.locator(".ask .added").allTextContents(), ["+one", "+two", "+end"]);
});

test("an approval saves an edited prefix, which the settings list and remove", async (t) => {
  const { box, model, page, api } = await openApp(t);
  await model.reply(bash("mkdir -p one"));
  await model.reply(bash("mkdir -p two"));
  await model.reply({ text: "Done." });
  await say(page, "Go");
  const ask = card(page, "mkdir -p one");
  await ask.getByLabel("How long to allow it").selectOption({ label: "Always in this project: a prefix…" });
  await ask.getByLabel("Commands that start with").fill("mkdir -p");
  await button(ask, "Allow").click();
  await shows(page, "Done.");
  assert.ok(existsSync(join(box.project, "two")));

  await link(page, "Settings").click();
  await link(page, "Rules").click();
  await shows(page, "bash mkdir -p *");
  await button(page, "Remove").click();
  await shows(page, "No rule is saved");
  assert.deepEqual(await api("GET", "/permission/saved"), []);
});
