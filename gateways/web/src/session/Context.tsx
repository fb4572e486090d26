import { For, Show } from "solid-js";
import { api, body, of, type Schema, type Summary } from "../api/client";
import { Empty } from "../shell/controls";
import { fetched } from "../state/notices";
import { count, dollars, moment, plural } from "../text/format";

type Report = Schema["ContextReport"];

const PARTS: [keyof Schema["ContextParts"], string][] = [
  ["system_prompt", "System prompt"],
  ["instructions", "Instructions"],
  ["tools", "Tools"],
  ["mcp", "MCP"],
  ["summary", "Summary"],
  ["user_messages", "Your messages"],
  ["replies", "Replies"],
  ["results", "Tool results"],
  ["masked_results", "Masked results"],
];

const CAUSES: Record<Schema["MissCause"], string> = {
  model_changed: "The model changed",
  expired: "The cache expired",
  tools_changed: "The tools changed",
  instructions_changed: "The instructions changed",
  system_prompt_changed: "The system prompt changed",
  effort_changed: "The effort changed",
  summary: "A summary replaced the history",
  results_restored: "Masked results were brought back",
  results_masked: "Old results were masked",
  images_dropped: "Images were dropped",
  reasoning_dropped: "Reasoning was dropped",
  messages_removed: "Messages were undone or removed",
  fork: "It was the first request of a fork",
  unknown: "Nothing changed, so the provider dropped the cache",
};

export function Context(props: { session: Summary }) {
  // A report reads the whole journal, so it does not follow each step of a turn.
  const [report] = fetched(
    () => `${props.session.status.type} ${props.session.revert}`,
    () => body(api.GET("/session/{id}/context", of(props.session.id))),
  );
  const empty = () => <Empty title="Nothing yet">What the model is sent will appear here.</Empty>;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: nothing inside takes the focus, and keys must scroll it
    <div class="scroll" tabindex="0">
      <div class="column page">
        <Show when={report()}>
          {(report) => (
            <Show when={report().tokens > 0} fallback={empty()}>
              <Contents report={report()} />
              <Misses report={report()} />
            </Show>
          )}
        </Show>
      </div>
    </div>
  );
}

function Contents(props: { report: Report }) {
  const limit = () => (props.report.window ? ` of ${count(props.report.window)}` : "");
  return (
    <>
      <h2>
        The next request: {count(props.report.tokens)}
        {limit()} tokens
      </h2>
      <div class="list">
        <For each={PARTS.filter(([part]) => props.report.parts[part] > 0)}>
          {([part, name]) => <Row name={name} value={count(props.report.parts[part])} />}
        </For>
      </div>
      <Show when={props.report.largest_results.length > 0}>
        <h2>The largest results</h2>
        <div class="list">
          <For each={props.report.largest_results}>
            {(result) => <Row name={result.tool} detail={result.title} value={count(result.tokens)} />}
          </For>
        </div>
      </Show>
    </>
  );
}

function Misses(props: { report: Report }) {
  const total = () => {
    const { is_cache_reported, miss_count, miss_cost, misses } = props.report;
    if (!is_cache_reported) return "None can be seen, since the provider has reported no use of a cache.";
    const cost = miss_cost > 0 ? `, which cost ${dollars(miss_cost)}` : "";
    const cut = miss_count > misses.length ? ` These are the latest ${misses.length}.` : "";
    return `${plural(miss_count, "request")} missed the cache${cost}.${cut}`;
  };
  return (
    <>
      <h2>Cache misses</h2>
      <p class="muted">{total()}</p>
      <Show when={props.report.misses.length > 0}>
        <div class="list">
          <For each={[...props.report.misses].reverse()}>
            {(miss) => (
              <Row
                name={CAUSES[miss.cause]}
                detail={`${moment(miss.time)} · ${count(miss.tokens)} tokens`}
                value={typeof miss.cost === "number" ? dollars(miss.cost) : "no price"}
              />
            )}
          </For>
        </div>
      </Show>
    </>
  );
}

function Row(props: { name: string; detail?: string; value: string }) {
  return (
    <div class="setting">
      <div class="grow">
        <strong>{props.name}</strong>
        <p class="muted">{props.detail}</p>
      </div>
      {props.value}
    </div>
  );
}
