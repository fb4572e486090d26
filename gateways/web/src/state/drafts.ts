// What has not been sent yet. It outlasts a reload, and a change of view, for as long as the tab lives.

import { createSignal } from "solid-js";
import { notify } from "./notices";

const FILE_BYTES_MAX = 16 << 20;
/** A tab that closes cannot take its files with it, so they go by age. */
const FILE_AGE_MS_MAX = 7 * 24 * 3600 * 1000;

interface Saved {
  text: string;
  /** Keys in the store of files, which start with their time. */
  files: string[];
}

export interface Sending {
  text: string;
  files: File[];
}

const result = <T>(request: IDBRequest<T>) =>
  new Promise<T>((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database: Promise<IDBDatabase> | undefined;

/** Gives nothing where the browser refuses storage; files then last until the next reload. */
async function withFiles<T>(use: (store: IDBObjectStore) => IDBRequest<T>): Promise<T | undefined> {
  try {
    database ??= result(
      Object.assign(indexedDB.open("drafts"), {
        onupgradeneeded(this: IDBOpenDBRequest) {
          this.result.createObjectStore("files");
        },
      }),
    );
    const store = (await database).transaction("files", "readwrite").objectStore("files");
    store.delete(IDBKeyRange.upperBound(String(Date.now() - FILE_AGE_MS_MAX)));
    return await result(use(store));
  } catch {
    return undefined;
  }
}

function createDraft(key: string) {
  const saved: Saved = JSON.parse(sessionStorage.getItem(key) ?? '{"text":"","files":[]}');
  const [text, setText] = createSignal(saved.text);
  const [files, setFiles] = createSignal<File[]>([]);
  const [sending, setSending] = createSignal<Sending>();
  const ids = new WeakMap<File, string>();

  /** Text that is on its way counts as unsent until the server has it. */
  const save = () => sessionStorage.setItem(key, JSON.stringify({ ...saved, text: (sending()?.text ?? "") + text() }));
  const write = (value: string) => {
    setText(value);
    save();
  };
  const show = (file: File, id: string) => {
    ids.set(file, id);
    setFiles([...files(), file]);
  };
  const add = (added?: Iterable<File> | null) => {
    for (const file of added ?? []) {
      if (file.size > FILE_BYTES_MAX) {
        notify(`The file ${file.name} is over the limit of 16 MiB.`, true);
        continue;
      }
      const id = `${Date.now()} ${Math.random()}`;
      saved.files.push(id);
      show(file, id);
      void withFiles((store) => store.put(file, id));
    }
    save();
  };
  const forget = (id = "") => {
    saved.files = saved.files.filter((other) => other !== id);
    save();
    void withFiles((store) => store.delete(id));
  };
  const remove = (file: File) => {
    setFiles(files().filter((other) => other !== file));
    forget(ids.get(file));
  };
  for (const id of saved.files) {
    void withFiles<File>((store) => store.get(id)).then((file) => (file ? show(file, id) : forget(id)));
  }

  /** Empties the text at once, and puts it back if `deliver` fails. */
  const send = async (sent: Sending, deliver: () => Promise<unknown>) => {
    setSending(sent);
    write("");
    try {
      await deliver();
      sent.files.forEach(remove);
    } catch (error) {
      setText(sent.text + text());
      throw error;
    } finally {
      setSending(undefined);
      save();
    }
  };
  return { text, write, files, add, remove, sending, send };
}

export type Unsent = ReturnType<typeof createDraft>;

const drafts = new Map<string, Unsent>();

/** `name` is a session's id, or `new`. */
export function draftOf(name: string): Unsent {
  const draft = drafts.get(name) ?? createDraft(`unsent:${name}`);
  drafts.set(name, draft);
  return draft;
}

/** Passes on what was typed and attached while a message was on its way. */
export function handOver(from: Unsent, to: Unsent) {
  const later = from.files().filter((file) => !from.sending()?.files.includes(file));
  to.write(from.text());
  to.add(later);
  from.write("");
  later.forEach(from.remove);
}
