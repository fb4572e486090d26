"""A stand-in for the registries of pip, npm and cargo, each with one package, `tide`. Prints its port."""

import hashlib
import http.server
import io
import json
import pathlib
import tarfile
import zipfile

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
url = f"http://127.0.0.1:{server.server_port}"


def write(path, content):
    path = pathlib.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


wheel = "tide-1.0-py3-none-any.whl"
write("simple/tide/index.html", f'<a href="/{wheel}">{wheel}</a>')
with zipfile.ZipFile(wheel, "w") as archive:
    archive.writestr("tide.py", "HIGH = 7\n")
    archive.writestr("tide-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tide\nVersion: 1.0\n")
    archive.writestr("tide-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    archive.writestr("tide-1.0.dist-info/RECORD", "")

package = {"name": "tide", "version": "1.0.0"}
write("tide.tgz", tarball({"package/package.json": json.dumps(package), "package/index.js": "module.exports = 7"}))
versions = {"1.0.0": {**package, "dist": {"tarball": f"{url}/tide.tgz"}}}
write("npm/tide", json.dumps({"name": "tide", "dist-tags": {"latest": "1.0.0"}, "versions": versions}))

manifest = '[package]\nname = "tide"\nversion = "1.0.0"\nedition = "2021"\n'
crate = tarball({"tide-1.0.0/Cargo.toml": manifest, "tide-1.0.0/src/lib.rs": "pub const HIGH: u8 = 7;"})
write("crates/tide/1.0.0/download", crate)
write("index/config.json", json.dumps({"dl": f"{url}/crates"}))
entry = {"name": "tide", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
write("index/ti/de/tide", json.dumps(entry))

print(server.server_port, flush=True)
server.serve_forever()
