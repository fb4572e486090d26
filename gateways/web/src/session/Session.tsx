import { createSignal, Match, Show, Switch } from "solid-js";
import type { Summary } from "../api/client";
import { Dialog, Empty, Icon, IconButton, NavLink } from "../shell/controls";
import { Header } from "../shell/Header";
import { openConversation } from "../state/conversation";
import { attempt } from "../state/notices";
import { segment, sessionPath } from "../state/route";
import { overview, titleOf } from "../state/sessions";
import { baseName, count, dollars } from "../text/format";
import { download, fork, redo, remove, undoLast, update } from "./actions";
import { Changes } from "./Changes";
import { Chat } from "./Chat";
import { Context } from "./Context";
import { Outputs } from "./Outputs";

export function Session(props: { id: string }) {
  const conversation = openConversation(props.id);
  const { state } = conversation;
  const base = sessionPath(props.id);
  return (
    <Switch fallback={<Header title="Session" />}>
      <Match when={state.phase === "gone"}>
        <Header title="Not found" />
        <Empty title="There is no such session">
          It may have been deleted. <a href="/">Start a new one</a>.
        </Empty>
      </Match>
      <Match when={state.phase !== "loading" && state.summary}>
        {(session) => (
          <>
            <Show when={state.phase === "lost" && overview.connection === "live"}>
              <p class="banner" role="alert">
                Connection lost. Reconnecting…
              </p>
            </Show>
            <Header title={titleOf(session())} detail={spending(session())}>
              <Actions session={session()} lastTurn={conversation.undoTarget()} />
            </Header>
            <nav class="tabs" aria-label="Views of the session">
              <NavLink href={base}>Conversation</NavLink>
              <NavLink href={`${base}/changes`}>Changes</NavLink>
              <NavLink href={`${base}/outputs`}>Outputs</NavLink>
              <NavLink href={`${base}/context`}>Context</NavLink>
              <Show when={session().parent}>{(parent) => <a href={sessionPath(parent())}>Parent session</a>}</Show>
            </nav>
            <Switch fallback={<Chat conversation={conversation} session={session()} />}>
              <Match when={segment(2) === "changes"}>
                <Changes session={session()} />
              </Match>
              <Match when={segment(2) === "outputs"}>
                <Outputs session={session()} />
              </Match>
              <Match when={segment(2) === "context"}>
                <Context session={session()} />
              </Match>
            </Switch>
          </>
        )}
      </Match>
    </Switch>
  );
}

function spending({ directory, usage, cost }: Summary) {
  const read =
    (usage.input_tokens ?? 0) + (usage.cache_read_input_tokens ?? 0) + (usage.cache_creation_input_tokens ?? 0);
  return `${baseName(directory)} · ${count(read)} tokens in, ${count(usage.output_tokens ?? 0)} out · ${dollars(cost)}`;
}

function Actions(props: { session: Summary; lastTurn?: string }) {
  const [dialog, setDialog] = createSignal<"rename" | "delete">();
  const { id } = props.session;
  const isBusy = () => props.session.status.type !== "idle";
  const item = (label: string, act: () => unknown) => (
    <button type="button" class="quiet" popovertarget="actions" popovertargetaction="hide" onClick={act}>
      {label}
    </button>
  );
  return (
    <>
      <IconButton
        icon="undo"
        label="Undo the last turn"
        target={props.lastTurn ?? ""}
        disabled={isBusy() || !props.lastTurn}
        onClick={() => attempt(() => undoLast(props))}
      />
      <IconButton
        icon="redo"
        label="Redo"
        target={props.session.revert ?? ""}
        disabled={isBusy() || !props.session.revert}
        onClick={() => attempt(() => redo(id))}
      />
      <button
        type="button"
        class="quiet square"
        aria-label="Session actions"
        title="Session actions"
        popovertarget="actions"
      >
        <Icon name="more" />
      </button>
      <div id="actions" class="menu" popover="auto">
        {item("Rename", () => setDialog("rename"))}
        {item("Fork", () => attempt(() => fork(id)))}
        {item("Export", () => attempt(() => download(props.session)))}
        {item("Delete", () => setDialog("delete"))}
      </div>
      <Show when={dialog() === "rename"}>
        <Dialog
          title="Rename session"
          action="Save"
          submit={(field) => update(id, { title: field("title") })}
          onClose={setDialog}
        >
          <input
            name="title"
            aria-label="Title"
            value={props.session.settings.title ?? ""}
            required
            autocomplete="off"
            onFocus={(event) => event.currentTarget.select()}
          />
        </Dialog>
      </Show>
      <Show when={dialog() === "delete"}>
        <Dialog
          title="Delete this session?"
          action="Delete session"
          isDanger
          submit={() => remove(id)}
          onClose={setDialog}
        >
          <p>
            “{titleOf(props.session)}” will be stopped, and its history removed for good. Your files stay as they are.
          </p>
        </Dialog>
      </Show>
    </>
  );
}
