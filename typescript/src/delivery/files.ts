import { createHash, randomBytes } from "node:crypto";
import { mkdir, open, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

/** Write a file that only its owner can read, that appears whole, and that survives a power cut. */
export async function writeDurably(path: string, text: string): Promise<void> {
  const folder = dirname(path);
  const draft = join(folder, `${randomBytes(8).toString("hex")}.draft`);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  try {
    await writeFile(draft, text, { mode: 0o600 });
    await sync(draft, "r+");
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
  if (process.platform !== "win32") await sync(folder, "r");
}

/** Hash a text for use in a file's name, because the text may be a token. */
export function nameHash(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}

async function sync(path: string, flags: string): Promise<void> {
  const handle = await open(path, flags);
  await handle.sync().finally(() => handle.close());
}
