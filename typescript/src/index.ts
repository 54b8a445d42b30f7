/// <reference types="node" preserve="true" />

export { AmendsError, Blocked, type BlockedReason, Failed } from "./errors.js";
export { type CallOptions, Ledger, type LedgerOptions } from "./ledger.js";
export { type ActionOptions, current, type RunningAction } from "./recording/action.js";
export type { Call, Summary, UndoOptions } from "./recording/call.js";
export type { ActionFields, AgentFields, Status } from "./recording/fields.js";
export type { UndoState, UndoStatus } from "./recording/undo-status.js";
