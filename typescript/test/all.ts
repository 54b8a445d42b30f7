/** Runs every test in one process, so that they share one server. */

import { readdir } from "node:fs/promises";
import { after } from "node:test";
import { stop } from "./support/site.js";

const names = await readdir(new URL(".", import.meta.url));
after(stop);
await Promise.all(names.filter((name) => name.endsWith(".test.js")).map((n) => import(`./${n}`)));
