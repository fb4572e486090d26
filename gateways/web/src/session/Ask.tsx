// Approvals, plans and questions, as a session and the inbox show them.

import { createResource, createSignal, For, type JSX, Show } from "solid-js";
import { api, body, isRefusal, type Schema, type Summary } from "../api/client";
import { Form, type Option, Select } from "../shell/controls";
import { notify } from "../state/notices";
import { refresh } from "../state/sessions";
import { FileDiff } from "../text/Diff";
import { relative } from "../text/format";
import { Code, Markdown } from "../text/Markdown";
import { reveal } from "../text/reveal";
import { MODES } from "./Pickers";
import { Questions } from "./Questions";

export interface Answering {
  /** The ask's id. */
  id: string;
  answer: (answer: Schema["Answer"]) => Promise<void>;
}

/** The start of a longer command may be scrolled out of sight, so its length is given beside the buttons. */
const LINES_IN_SIGHT = 10;

/** Drawn once: an ask does not change while it waits. */
export function Ask(props: { session: Summary; ask: Schema["Ask"] }) {
  const { id, subject } = props.ask;
  const answer: Answering["answer"] = async (given) => {
    const path = { id: props.session.id, askID: id };
    await api.POST("/session/{id}/ask/{askID}", { params: { path }, body: given }).catch((error) => {
      if (!isRefusal(error, 404)) throw error;
      notify("That had already been answered.");
    });
    await refresh();
  };
  if ("approval" in subject)
    return <Approval approval={subject.approval} session={props.session} id={id} answer={answer} />;
  if ("plan" in subject) return <Plan plan={subject.plan} id={id} answer={answer} />;
  return (
    <Card title={subject.questions.length === 1 ? "A question for you" : "Questions for you"}>
      <Questions questions={subject.questions} id={id} answer={answer} />
    </Card>
  );
}

function Card(props: { title: string; children: JSX.Element }) {
  return (
    <section class="ask" aria-label={props.title}>
      <h2>{props.title}</h2>
      {props.children}
    </section>
  );
}

function Rejection(props: Answering & { hint: string }) {
  return (
    <Form class="row grow" submit={(field) => props.answer({ type: "reject", reason: field("reason") || null })}>
      <input class="grow" name="reason" aria-label={props.hint} placeholder={props.hint} autocomplete="off" />
      <button type="submit" data-target={props.id}>
        Reject
      </button>
    </Form>
  );
}

/** Not highlighted: a highlighter that misreads a quote would dim live code as a comment. */
function Command(props: { text: string }) {
  const lines = () => props.text.split("\n").length;
  return (
    <>
      <Code text={reveal(props.text)} />
      <Show when={lines() > LINES_IN_SIGHT}>
        <p class="muted">The command has {lines()} lines.</p>
      </Show>
    </>
  );
}

type Approval = Schema["Approval"];

const LIFETIMES: Record<Schema["Lifetime"], string> = {
  reply: "This reply",
  session: "This session",
  project: "Always in this project",
  all_projects: "Always, in all projects",
};

function Call(props: { approval: Approval; directory: string }) {
  const { preview, note, patterns, permission } = props.approval;
  return (
    <>
      <Show when={note}>{(text) => <p>{reveal(text())}</p>}</Show>
      {preview.kind === "command" && <Command text={preview.command} />}
      {preview.kind === "command" && preview.cwd !== props.directory && <p class="muted">In {reveal(preview.cwd)}</p>}
      {preview.kind === "edit" && (
        <For each={preview.files}>{(file) => <FileDiff {...file} path={relative(file.path, props.directory)} />}</For>
      )}
      {preview.kind === "path" && <Code text={reveal(preview.path)} />}
      {preview.kind === "arguments" && (
        <Code text={reveal(JSON.stringify(preview.arguments, null, 2))} language="json" />
      )}
      <Show when={permission === "external_directory"}>
        <p class="muted">Outside the project: {reveal(patterns.join(", "))}</p>
      </Show>
    </>
  );
}

function approvalTitle({ preview, tool, permission, is_unconfined }: Approval): string {
  if (permission === "network") return "Allow this host?";
  if (is_unconfined) return "Run this command outside the sandbox?";
  const titles = {
    command: "Run this command?",
    edit: "Make this edit?",
    path: `Let ${tool} use this path?`,
    arguments: `Call ${tool}?`,
  };
  return titles[preview.kind];
}

function Approval(props: Answering & { approval: Approval; session: Summary }) {
  const { others, prefix } = props.approval;
  const path = { id: props.session.id, askID: props.id };
  // An ask that has just been settled has none.
  const [choices] = createResource(() =>
    body(api.GET("/session/{id}/ask/{askID}/choices", { params: { path } })).catch(() => []),
  );
  const options = (): Option[] => [
    ["once", "This time only"],
    ...(choices() ?? []).map(({ lifetime, covers }, at): Option => [String(at), `${LIFETIMES[lifetime]}: ${covers}`]),
    ...(prefix ? (["session", "project"] as const) : []).map((key): Option => [key, `${LIFETIMES[key]}: a prefix…`]),
  ];
  const [chosen, setChosen] = createSignal("once");
  const isOwnPrefix = () => ["session", "project"].includes(chosen());
  const approve = (field: (name: string) => string) => {
    const own = { prefix: { prefix: field("prefix"), save: chosen() === "project" } };
    const scope = isOwnPrefix() ? own : (choices()?.[Number(chosen())]?.scope ?? "once");
    return props.answer({ type: "approve", scope });
  };
  return (
    <Card title={approvalTitle(props.approval)}>
      <Call approval={props.approval} directory={props.session.directory} />
      <For each={others}>
        {(other) => (
          <>
            <p class="muted">Later in the same reply:</p>
            <Call approval={other.approval} directory={props.session.directory} />
          </>
        )}
      </For>
      <div class="choices">
        <Form class="row" submit={approve}>
          <button type="submit" class="primary" data-target={props.id}>
            Allow
          </button>
          <Select label="How long to allow it" value={chosen()} options={options()} onChange={setChosen} />
          <Show when={isOwnPrefix()}>
            <input name="prefix" aria-label="Commands that start with" value={prefix ?? ""} autocomplete="off" />
          </Show>
        </Form>
        <Rejection id={props.id} answer={props.answer} hint="Reason (optional)" />
      </div>
    </Card>
  );
}

function Plan(props: Answering & { plan: Schema["Plan"] }) {
  const [mode, setMode] = createSignal("auto");
  return (
    <Card title={`Plan: ${props.plan.title}`}>
      <Markdown text={props.plan.plan} />
      <div class="choices">
        <Form class="row" submit={() => props.answer({ type: "accept_plan", mode: mode() as Schema["Mode"] })}>
          <button type="submit" class="primary" data-target={props.id}>
            Accept plan
          </button>
          <Select
            label="Permission mode for the work"
            value={mode()}
            options={MODES.filter(([name]) => name !== "plan")}
            onChange={setMode}
          />
        </Form>
        <Rejection id={props.id} answer={props.answer} hint="What should change?" />
      </div>
    </Card>
  );
}
