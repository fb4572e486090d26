// The rules that answers to approvals have saved.

import { For } from "solid-js";
import { api, body, type Schema } from "../api/client";
import { attempt, fetched, once } from "../state/notices";
import { reveal } from "../text/reveal";
import { Setting } from "./rows";

export function SavedRules() {
  const [rules, refetch] = fetched(once, () => body(api.GET("/permission/saved")));
  const remove = async (rule: Schema["Rule"]) => {
    await body(api.POST("/permission/saved/remove", { body: rule }));
    await refetch();
  };
  const name = (rule: Schema["Rule"]) => reveal(`${rule.permission} ${rule.pattern}`);
  return (
    <div class="list">
      <For each={rules()} fallback={<Setting name="No rule is saved" detail="An approval can save one." />}>
        {(rule) => (
          <Setting name={name(rule)} detail={rule.permission === "network" ? "In all projects" : "In this project"}>
            <button type="button" data-target={name(rule)} onClick={() => attempt(() => remove(rule))}>
              Remove
            </button>
          </Setting>
        )}
      </For>
    </div>
  );
}
