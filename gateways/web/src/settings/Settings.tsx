import { For, type JSX } from "solid-js";
import { Dynamic } from "solid-js/web";
import { NavLink, Select } from "../shell/controls";
import { Header } from "../shell/Header";
import { segment } from "../state/route";
import { chooseTheme, theme } from "../state/theme";
import { McpServers } from "./McpServers";
import { Models } from "./Models";
import { Providers } from "./Providers";
import { Setting } from "./rows";
import { SavedRules } from "./SavedRules";
import { Exec, Search } from "./Services";

const PAGES: Record<string, [title: string, page: () => JSX.Element]> = {
  providers: ["Providers", Providers],
  models: ["Models", Models],
  mcp: ["MCP", McpServers],
  search: ["Search", Search],
  exec: ["Exec", Exec],
  rules: ["Rules", SavedRules],
  theme: ["Theme", Theme],
};

export function Settings() {
  const current = () => Object.keys(PAGES).find((name) => name === segment(1)) ?? "providers";
  return (
    <>
      <Header title="Settings" detail="Saved for all projects on this machine" />
      <nav class="tabs" aria-label="Settings">
        <For each={Object.entries(PAGES)}>
          {([name, [title]]) => (
            <NavLink href={`/settings/${name}`} isCurrent={current() === name}>
              {title}
            </NavLink>
          )}
        </For>
      </nav>
      <div class="scroll">
        <div class="column page">
          <Dynamic component={PAGES[current()]?.[1]} />
        </div>
      </div>
    </>
  );
}

function Theme() {
  return (
    <div class="list">
      <Setting name="Theme" detail="Kept in this browser">
        <Select
          label="Theme"
          value={theme()}
          options={[
            ["system", "Same as the system"],
            ["light", "Light"],
            ["dark", "Dark"],
          ]}
          onChange={chooseTheme}
        />
      </Setting>
    </div>
  );
}
