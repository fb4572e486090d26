// A server whose own certificate is named in SSL_CERT_FILE. Needs `openssl`.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { createServer } from "node:tls";

import { binary, sandbox } from "./support.mjs";

const KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const CA_CONFIG = `[own]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = names
x509_extensions = authority
[names]
commonName = supplied
[authority]
basicConstraints = critical,CA:TRUE
`;
const openssl = (box, line) => execFileSync("openssl", line.split(" "), { cwd: box.root, stdio: "ignore" });
const selfSigned = (box, name, flags) => openssl(box, `req -x509 ${KEY} -keyout ${name}.key -out ${name}.pem ${flags}`);

/** Puts TLS before a plain server, with the certificate of that name. Gives the port. */
async function front(t, box, name, target) {
  const [key, cert] = ["key", "pem"].map((ending) => readFileSync(join(box.root, `${name}.${ending}`)));
  const server = createServer({ key, cert }, (socket) => {
    const onward = connect(new URL(target).port, "127.0.0.1");
    socket.on("error", () => onward.destroy()).pipe(onward.on("error", () => socket.destroy())).pipe(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return server.address().port;
}

async function run(box, pinned, args, more = {}) {
  const env = { ...box.env, SSL_CERT_FILE: join(box.root, `${pinned}.pem`), ...more };
  const child = spawn(binary, args, { cwd: box.project, env, stdio: ["ignore", "pipe", "pipe"] });
  return (await Promise.all([text(child.stdout), text(child.stderr)])).join("");
}

test("a pinned certificate is trusted for its own names and dates alone", async (t) => {
  const box = await sandbox(t);
  const path = join(box.home, ".config/tidecode/config.json");
  const config = JSON.parse(readFileSync(path));
  const { options } = config.provider.mock;
  const plain = options.baseURL;

  selfSigned(box, "named", "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1");
  selfSigned(box, "bare", "-subj /O=Home/CN=localhost");
  selfSigned(box, "twin", "-subj /O=Home/CN=localhost");
  openssl(box, `req -new ${KEY} -keyout leaf.key -out leaf.csr -subj /CN=localhost`);
  box.write(join(box.root, "leaf.ext"), "subjectAltName=DNS:localhost\n");
  openssl(box, "x509 -req -in leaf.csr -CA named.pem -CAkey named.key -extfile leaf.ext -out leaf.pem");
  // Only `openssl ca` sets dates in the past, in every version.
  openssl(box, `req -new ${KEY} -keyout old.key -out old.csr -subj /CN=localhost`);
  box.write(join(box.root, "index"), "");
  box.write(join(box.root, "ca.cnf"), CA_CONFIG);
  const dates = "-startdate 20200101000000Z -enddate 20200201000000Z";
  openssl(box, `ca -batch -config ca.cnf -name own -selfsign -keyfile old.key -in old.csr -out old.pem ${dates}`);

  // The server's certificate, the one in SSL_CERT_FILE, the host that is asked for, and what comes of it.
  const cases = [
    ["named", "named", "127.0.0.1", /^Trusted/],
    ["bare", "bare", "localhost", /^Trusted/],
    ["leaf", "named", "localhost", /^Trusted/],
    ["leaf", "leaf", "localhost", /^Trusted/],
    ["named", "named", "localhost", /not valid for name.*Put a name that the certificate has/],
    ["bare", "bare", "127.0.0.1", /not valid for name/],
    ["bare", "twin", "localhost", /cannot be trusted/],
    ["bare", "missing", "localhost", /cannot be trusted/],
    ["old", "old", "localhost", /expired.*Renew/],
  ];
  for (const [served, pinned, host, outcome] of cases) {
    options.baseURL = `https://${host}:${await front(t, box, served, plain)}/v1`;
    box.write(path, JSON.stringify(config));
    if (outcome.test("Trusted")) await box.model.reply({ text: "Trusted" });
    assert.match(await run(box, pinned, ["run", "Hi"]), outcome, `${served}, pinned as ${pinned}, at ${host}`);
  }
});

test("a client attaches to a server behind a pinned certificate", async (t) => {
  const box = await sandbox(t);
  selfSigned(box, "own", "-subj /CN=localhost");
  const { url, token } = await box.serve();
  const address = `https://localhost:${await front(t, box, "own", url)}`;
  const listed = await run(box, "own", ["provider", "list", "--server", address], { TIDECODE_SERVER_TOKEN: token });
  assert.match(listed, /^mock +enabled/);
});
