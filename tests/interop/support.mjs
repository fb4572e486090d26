// A scratch home and project, the scripted model, and the real binary.
//
//   const box = await sandbox(t);
//   await box.model.reply({ call: ["read", { file_path: "a.txt" }] });
//   await box.model.reply({ text: "It says " }, { text: "hello." });
//   const { url, token } = await box.serve();
//
// A reply's pieces are { text }, { reasoning }, { call: [tool, arguments] }, { error: [status, message] }, { pause: ms }
// and "hold", which waits for `model.release()`. Everything is stopped and removed when the test `t` ends.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";

export const binary = process.env.TIDECODE_BINARY;
if (!binary) throw new Error("run these tests with tests/interop/run");

/** A function that gives the stream's next line. */
export function lineReader(stream) {
  const lines = createInterface({ input: stream })[Symbol.asyncIterator]();
  return async () => {
    const { value, done } = await lines.next();
    if (done) throw new Error("the process's output ended early");
    return value;
  };
}

/** `config` is laid over the top level of a config file whose default model is the scripted one. */
export async function sandbox(t, config = {}) {
  const root = realpathSync(mkdtempSync(join(tmpdir(), "tidecode-interop-")));
  const [home, project] = [join(root, "home"), join(root, "project")];
  mkdirSync(project);
  const env = {
    PATH: process.env.PATH,
    HOME: home,
    TIDECODE_PORT: "0",
    TIDECODE_KEYCHAIN_MOCK: "1",
    DBUS_SESSION_BUS_ADDRESS: `unix:path=${root}/no-bus`,
  };
  const children = [];
  t.after(async () => {
    for (const child of children.reverse()) {
      if (child.kill()) await once(child, "exit");
    }
    rmSync(root, { recursive: true, force: true });
  });

  /** Starts the binary in the project, with pipes for stdin and stdout. */
  const start = (...args) => {
    const child = spawn(binary, args, { cwd: project, env, stdio: ["pipe", "pipe", "inherit"] });
    children.push(child);
    return child;
  };

  /** Writes a file of the project, or at an absolute path. */
  const write = (path, content) => {
    mkdirSync(dirname(resolve(project, path)), { recursive: true });
    writeFileSync(resolve(project, path), content);
  };

  const scripted = start("scripted-model");
  const answer = lineReader(scripted.stdout);
  const reach = JSON.parse(await answer());
  write(join(home, ".config/tidecode/config.json"), JSON.stringify({ ...reach, ...config }));
  // Discovery finds nothing there, and looks nowhere else.
  for (const name of ["OLLAMA", "VLLM", "LMSTUDIO", "LLAMACPP"]) {
    env[`TIDECODE_${name}_HOST`] = new URL(reach.provider.mock.options.baseURL).origin;
  }
  // Nor is any cloud's metadata service asked for credentials.
  const { host, origin } = new URL(reach.provider.mock.options.baseURL);
  env.AWS_EC2_METADATA_DISABLED = "true";
  env.GCE_METADATA_HOST = host;
  env.AZURE_POD_IDENTITY_AUTHORITY_HOST = origin;
  const tell = async (line) => {
    scripted.stdin.write(`${JSON.stringify(line)}\n`);
    return JSON.parse(await answer());
  };
  const model = {
    reply: (...pieces) => tell({ reply: pieces }),
    /** Waits for the model request with this index, counted from 0, and gives its body. */
    request: (index) => tell({ request: index }),
    release: () => tell("release"),
  };

  /** Starts `serve`, or another command that serves. */
  const serve = async (args = ["serve"]) => {
    const child = start(...args);
    const line = lineReader(child.stdout);
    const lastWord = async () => (await line()).split(" ").at(-1);
    return { url: await lastWord(), token: await lastWord(), child };
  };

  return { root, home, project, env, model, start, write, serve };
}
