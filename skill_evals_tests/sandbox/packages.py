"""Small packages, and an index on loopback that serves them to uv and npm behind a password."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "k3lp-and-barnacl3s"
_ALLOWED = (f"Bearer {PASSWORD}", f"Basic {base64.b64encode(f'crew:{PASSWORD}'.encode()).decode()}")


def wheel(name, version, *requires):
    """Its file's name and content. It has a module with VERSION, and a program that prints that."""
    about = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {other}\n" for other in requires)
    files = {
        f"{name}/__init__.py": f"VERSION = '{version}'\ndef main(): print('{name}', VERSION)\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{about}/RECORD"))
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-py3-none-any.whl", packed.getvalue()


def tarball(name, version, **more):
    manifest = {"name": name, "version": version, "bin": {name: "cli.js"}, **more}
    files = {
        "package.json": json.dumps(manifest),
        "index.js": f"exports.version = '{version}'",
        "cli.js": f"#!/usr/bin/env node\nconsole.log('{name}', require('.').version)",
    }
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return manifest, packed.getvalue()


class Index(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.wheels, self.tarballs, self.requests = {}, {}, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def release(self, *arguments):
        self.wheels |= [wheel(*arguments)]

    def publish(self, name, version, **more):
        self.tarballs[f"{name}-{version}.tgz"] = tarball(name, version, **more)

    def answer(self, path):
        name = path.strip("/").rpartition("/")[2]
        if name in self.wheels:
            return self.wheels[name]
        if name in self.tarballs:
            return self.tarballs[name][1]
        if path.startswith("/simple/"):
            files = (file for file in self.wheels if file.startswith(f"{name}-"))
            return "".join(f'<a href="/{file}">{file}</a>' for file in files).encode()
        versions = {
            manifest["version"]: {**manifest, "dist": self._dist(name, file, content)}
            for file, (manifest, content) in self.tarballs.items()
            if manifest["name"] == name
        }
        return versions and json.dumps({"name": name, "versions": versions}).encode()

    def _dist(self, name, file, content):
        url = f"http://{self.address}/{name}/-/{file}"
        return {"tarball": url, "shasum": hashlib.sha1(content).hexdigest()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        allowed = self.headers["Authorization"] in _ALLOWED
        body = (allowed and self.server.answer(self.path)) or b""
        self.send_response(200 if body else 404 if allowed else 401)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
