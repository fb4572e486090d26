import { api, body, type Schema, within } from "../api/client";
import { type Option, Select } from "../shell/controls";
import { catalog, defaultModel, modelName } from "../state/models";
import { fetched } from "../state/notices";

export const MODES: [Schema["Mode"], string][] = [
  ["ask", "Ask first"],
  ["auto", "Auto-edit"],
  ["allow", "Allow all"],
  ["plan", "Plan only"],
];

export const modelOptions = () =>
  (catalog()?.models ?? []).map((model): Option => [model.key, `${model.display_name} (${model.provider})`]);

export interface PickerProps {
  directory?: string;
  settings: Schema["Settings"];
  onSettings: (change: Schema["Settings"]) => unknown;
}

export function Pickers(props: PickerProps) {
  const [agents] = fetched(
    () => props.directory ?? "",
    async (directory) => {
      const [all, config, trust] = await Promise.all([
        body(api.GET("/agent", within(directory))),
        body(api.GET("/config", within(directory))),
        body(api.GET("/project/trust", within(directory))),
      ]);
      const names = all.filter((agent) => !agent.hidden && agent.mode !== "subagent").map((agent) => agent.name);
      return {
        names,
        mode: trust.permission_mode,
        usual: (config as { default_agent?: string }).default_agent ?? "build",
      };
    },
  );
  const model = () => props.settings.model && `${props.settings.model.provider}::${props.settings.model.model}`;
  const models = (): Option[] => {
    const usual = defaultModel();
    return model() ? modelOptions() : [["", usual ? modelName(usual) : "Default model"], ...modelOptions()];
  };
  const chooseModel = (key: string) => {
    const [provider = "", ...rest] = key.split("::");
    return props.onSettings({ model: { provider, model: rest.join("::") } });
  };
  return (
    <div class="pickers grow">
      <Select label="Model" value={model() ?? ""} options={models()} onChange={chooseModel} />
      <Select
        label="Agent"
        value={props.settings.agent ?? agents()?.usual ?? ""}
        options={agents()?.names.map((name): Option => [name, name]) ?? []}
        onChange={(agent) => props.onSettings({ agent })}
      />
      <Select
        label="Permission mode"
        value={props.settings.mode ?? (props.directory ? undefined : agents()?.mode) ?? "ask"}
        options={MODES}
        onChange={(mode) => props.onSettings({ mode: mode as Schema["Mode"] })}
      />
    </div>
  );
}
