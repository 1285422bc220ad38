// container.mjs URL ACCOUNT KEY: makes a blob container, which object_store cannot.
import { createHmac } from "node:crypto";

const [url, account, key] = process.argv.slice(2);
const headers = { "x-ms-date": new Date().toUTCString(), "x-ms-version": "2023-11-03" };
const signed = [
  "PUT",
  ...Array(11).fill(""),
  ...Object.entries(headers).map((header) => header.join(":")),
  `/${account}${new URL(url).pathname}`,
  "restype:container",
].join("\n");
const signature = createHmac("sha256", Buffer.from(key, "base64")).update(signed).digest("base64");
headers.authorization = `SharedKey ${account}:${signature}`;
const answer = await fetch(`${url}?restype=container`, { method: "PUT", headers });
if (!answer.ok && answer.status !== 409) throw new Error(await answer.text());
