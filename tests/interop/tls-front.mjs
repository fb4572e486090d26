// Stands in front of a plain HTTP server as a hosted provider does: TLS, HTTP/2 only, and 100 streams a connection.
//
//   node tls-front.mjs TARGET_URL FOLDER
//
// Its certificate is FOLDER/certificate.pem, which needs `openssl`.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { createSecureServer } from "node:http2";
import { join } from "node:path";

const [target, folder] = process.argv.slice(2);
const make = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem
  -subj /CN=scratch -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE`;
execFileSync("openssl", make.split(/\s+/), { cwd: folder, stdio: "ignore" });
const [key, cert] = ["key.pem", "certificate.pem"].map((name) => readFileSync(join(folder, name)));

const server = createSecureServer({ key, cert, settings: { maxConcurrentStreams: 100 } }, (incoming, outgoing) => {
  const headers = Object.fromEntries(Object.entries(incoming.headers).filter(([name]) => !name.startsWith(":")));
  const onward = request(new URL(incoming.url, target), { method: incoming.method, headers }, (answer) => {
    outgoing.writeHead(answer.statusCode, { "content-type": answer.headers["content-type"] });
    answer.pipe(outgoing);
  });
  incoming.pipe(onward.on("error", () => outgoing.destroy()));
});
server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }, () => {
  console.log(`listening on https://127.0.0.1:${server.address().port}`);
});
