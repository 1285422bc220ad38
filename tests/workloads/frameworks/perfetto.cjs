// perfetto.cjs FOLDER: Perfetto's trace processor, from the WebAssembly build of its UI in FOLDER.
// It answers the requests on standard input.
const fs = require("node:fs");
const vm = require("node:vm");

process.chdir(process.argv[2]);
// Node 22 offers 64-bit memory, and cannot load the build for it.
require("node:v8").setFlagsFromString("--no-experimental-wasm-memory64");

// The engine takes itself for a browser's worker.
class XMLHttpRequest {
  open(_, name) { this.response = fs.readFileSync(name); }
  send() {}
}
const worker = { XMLHttpRequest, WorkerGlobalScope: Object, location: { href: "" } };
Object.assign(worker, { Uint8Array, console, crypto, performance, TextDecoder, self: worker });
vm.runInNewContext(fs.readFileSync("engine_bundle.js", "utf8"), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
setImmediate(() => port.onmessage({ data: fs.readFileSync(0) }));
