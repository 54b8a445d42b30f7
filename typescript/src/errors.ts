/** The base of every error that amends throws. */
export class AmendsError extends Error {
  override name = "AmendsError";
}

export type BlockedReason =
  | "frozen"
  | "needs_approval"
  | "over_limit"
  | "conflict"
  | "ended"
  | "replayed"
  | "cannot_run"
  | "unavailable";

/**
 * The gate stopped a write before it ran.
 *
 * Frameworks show an error's `message` to the model, so that has only the tool and the reason.
 * `detail` may name a host, a file, or the person who set a freeze and their note.
 */
export class Blocked extends AmendsError {
  override name = "Blocked";

  constructor(
    tool: string,
    readonly reason: BlockedReason,
    readonly detail: string,
    /** The action that a person must approve. */
    readonly actionId?: string,
  ) {
    super(`${tool} was not run: it is blocked (${reason}).`);
    if (reason === "replayed") this.message += " It has been done already.";
    if (actionId) this.message += ` Once a person has approved action ${actionId}, call it again.`;
  }
}

/** Throw this from a tool or a compensator only if it certainly changed nothing. */
export class Failed extends Error {
  override name = "Failed";
}

/** The server did not give the expected answer. It may still have stored the request. */
export class Unavailable extends AmendsError {}

/** The server certainly did not store the request. */
export class NotStored extends Unavailable {}

/** The server refused the token. */
export class Refused extends NotStored {}

/** The answer was 413. A proxy may accept smaller bodies than the server does. */
export class TooLarge extends NotStored {}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error("A value that is not an Error was thrown.");
}
