/** What is secret for every tool: values under an unmistakable name, and credentials in text. */

import type { Json, JsonObject } from "./json.js";

export const REDACTED = "[redacted]";

// Names are matched as lower-case words joined by `_`. Most may have more words in front, as
// `new_password` does. None may have more behind, so `card_number_last4` is ordinary.
const SECRET_NAMES = [
  /(passwords?|passwd|passphrase|(^|_)pass_(word|phrase))(_(\d|confirm|confirmation|again))?$/,
  /api_?(keys?|secret|token)$/,
  /(^|_)((secret|private|secret_?access)_?key|(client|webhook|signing)_?secret)$/,
  /(^|_)(access|refresh|auth|bearer)_?token$/,
  /(^|_)((credit|debit)?card_?(numbers?|num|no)|cc_?(number|num))$/,
  /(^|_)((card)?cv[cv](_2|_code|_number)?|card_?(security|verification)_?(code|value))$/,
  /^((x|http|proxy|headers?)_)*authori[sz]ation(_header)?$/,
];
const HARMLESS_NAME = /(^|_)(masked|last_4|(loyalty|library|membership|sim|id)_card)_/;
const CARD_NAME = /(^|_)(credit|debit)?cards?(_details|_info)?$/;
const CARD_NUMBER = /^\d([ -]?\d){12,18}$/;
const CHECK_OUTCOME = /^(pass|fail|unavailable|unchecked)$/; // A provider's answer about a CVC.

// Each ends with the secret. One that has a `name` counts only if that name is secret.
const SECRETS_IN_TEXT = [
  /:\/\/[^\s/:@"'[]*:(?<secret>[^\s/@"']+)(?=@)/g,
  /\bbearer:?[ \t]+(?:token:?[ \t]+)?(?<secret>[\w.~+/|%-]{5,}[\w~+/|%-]=*)/gi,
  /card["':=#{<> ]+(?:number["':=> ]+)?(?<secret>[2-6]\d{3}(?:[ -]?\d){9,15})\b/gi,
  /<(?:[\w.-]{1,100}:)?(?<name>[\w.-]{3,100})(?:\s[^<>]*)?>(?<secret>[^<]+)(?=<\/)/g,
  /(?<![\w-])(?<name>--(?!no-|ask-)[\w-]{3,100})[ \t]+["']?(?<secret>[^\s"'-][^\s"']*)/g,
  /(?<![\w.-])(?<name>[\w.-]{3,100})\\?["']?[ \t]*(?:=>?|:)[ \t]*\\?(["'])(?<secret>(?:(?!\\?\2).)+)/g,
];
const NAMED_IN_TEXT =
  /(?<![\w.-])(?<name>api key|[\w.-]{3,100})(?: provided)?["']?[ \t]*(?<sign>=>?|:)[ \t]*(?=(?<scheme>(?:basic|bearer|token|bot|apikey) +)?(?<secret>[^\s&,;"'\\<>(){}[\]]{1,4000}))/gi;
// As in "Reset your password: click here", or "the bearer should sign".
const PROSE = /^([A-Z]?[a-z]{1,15}[.!?:]*|https?:\/\/.*)$/;
const NO_VALUE = /^(\[redacted\]|null|None|[Tt]rue|[Ff]alse)$/;

/** `parent` names the object that contains the field: a `number` is secret in a `card`. */
export function isSecretField(name: string, value: Json, parent = ""): boolean {
  const words = wordsOf(name);
  if (/cv/.test(words) && CHECK_OUTCOME.test(textOf(value))) return false;
  if (CARD_NAME.test(words) && CARD_NUMBER.test(textOf(value))) return true;
  const owner = wordsOf(parent);
  const whole = CARD_NAME.test(owner) ? `${owner.split("card")[0]}card_${words}` : words;
  const lastStep = wordsOf(name.slice(name.lastIndexOf(".") + 1));
  const isSecret = SECRET_NAMES.some((pattern) => pattern.test(whole) || pattern.test(lastStep));
  return isSecret && !HARMLESS_NAME.test(whole);
}

/** Return whether an object's members show that it is a payment card, whatever its name. */
export function isCard(object: JsonObject): boolean {
  const isTyped = CARD_NAME.test(wordsOf(textOf(object.type ?? object.object)));
  if (object.number === undefined) return isTyped;
  const hasCode = Object.keys(object).some((key) => /^(cv[cv]2?|security.?code)$/i.test(key));
  return (isTyped || hasCode) && CARD_NUMBER.test(textOf(object.number));
}

/** Redact bearer tokens, the passwords of URLs, and values that follow a secret name. */
export function textWithoutSecrets(text: string, collect: (secret: string) => void): string {
  const spans: [start: number, secret: string][] = [];
  for (const pattern of SECRETS_IN_TEXT) {
    for (const { 0: whole, index, groups = {} } of text.matchAll(pattern)) {
      const { name, secret = "" } = groups;
      const isProse = /^bearer/i.test(whole) && PROSE.test(secret);
      if (name ? isSecretField(name, secret) : !isProse) {
        spans.push([index + whole.length - secret.length, secret]);
      }
    }
  }
  for (const { 0: lead, index, groups = {} } of text.matchAll(NAMED_IN_TEXT)) {
    const { name = "", sign, scheme = "", secret = "" } = groups;
    const isProse = sign === ":" && !scheme && PROSE.test(secret);
    if (!isProse && isSecretField(name, secret)) {
      spans.push([index + lead.length + scheme.length, secret]);
    }
  }
  let clean = "";
  let end = 0;
  for (const [start, secret] of spans.sort(([one], [other]) => one - other)) {
    if (NO_VALUE.test(secret)) continue;
    if (start >= end) clean += text.slice(end, start) + REDACTED;
    end = Math.max(end, start + secret.length);
    collect(secret);
  }
  return clean + text.slice(end);
}

function wordsOf(name: string): string {
  const words = name.slice(-100).match(/[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+/g) ?? [];
  return words.join("_").toLowerCase();
}

function textOf(value: Json | undefined): string {
  return typeof value === "object" ? "" : String(value);
}
