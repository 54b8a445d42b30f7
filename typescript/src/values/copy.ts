/** Copy arrays and plain objects at any depth. Anything else, such as a client, is shared. */
export function plainCopy<Value>(value: Value, copies = new Map<unknown, unknown>()): Value {
  if (typeof value !== "object" || value === null) return value;
  if (copies.has(value)) return copies.get(value) as Value;
  const prototype = Object.getPrototypeOf(value);
  if (![Array.prototype, Object.prototype, null].includes(prototype)) return value;
  const copy = Array.isArray(value) ? [] : Object.create(prototype);
  copies.set(value, copy);
  const members: PropertyDescriptorMap = Object.getOwnPropertyDescriptors(value);
  for (const member of Object.values(members)) {
    if ("value" in member) member.value = plainCopy(member.value, copies);
  }
  return Object.defineProperties(copy, members);
}
