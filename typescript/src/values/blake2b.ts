/** BLAKE2b (RFC 7693) with a 16-byte digest. Node has it only with 64 bytes, and without a key. */

const BLOCK_BYTES = 128;
const DIGEST_BYTES = 16;
// biome-ignore format: a table
const IV = [
  0x6a09e667f3bcc908n, 0xbb67ae8584caa73bn, 0x3c6ef372fe94f82bn, 0xa54ff53a5f1d36f1n,
  0x510e527fade682d1n, 0x9b05688c2b3e6c1fn, 0x1f83d9abfb41bd6bn, 0x5be0cd19137e2179n,
];
// For each round, the order in which it reads the block's words.
// biome-ignore format: a table
const ROUNDS = [
  "0123456789abcdef", "ea489fd61c02b753", "b8c052fdae367194", "7931dcbe265a40f8",
  "905724afe1bc683d", "2c6a0b834d75fe19", "c51fed4a0763928b", "db7ec13950f4862a",
  "6fe9b308c2d714a5", "a2847615fb9e3cd0", "0123456789abcdef", "ea489fd61c02b753",
].map(hexDigits);
// The words of the state that each step of a round mixes: four columns, then four diagonals.
const STEPS = ["048c", "159d", "26ae", "37bf", "05af", "16bc", "278d", "349e"].map(hexDigits);

export function blake2b(message: Buffer, key: Buffer): Buffer {
  const input = key.length ? Buffer.concat([Buffer.concat([key], BLOCK_BYTES), message]) : message;
  const hash = BigUint64Array.from(IV);
  hash[0] = word(hash, 0) ^ BigInt(0x01010000 | (key.length << 8) | DIGEST_BYTES);
  let end = 0;
  do {
    const block = Buffer.concat([input.subarray(end, end + BLOCK_BYTES)], BLOCK_BYTES);
    end = Math.min(end + BLOCK_BYTES, input.length);
    compress(hash, block, end, end === input.length);
  } while (end < input.length);
  const digest = Buffer.alloc(DIGEST_BYTES);
  digest.writeBigUInt64LE(word(hash, 0), 0);
  digest.writeBigUInt64LE(word(hash, 1), 8);
  return digest;
}

function compress(hash: BigUint64Array, block: Buffer, length: number, isLast: boolean): void {
  const state = BigUint64Array.of(...hash, ...IV);
  state[12] = word(state, 12) ^ BigInt(length);
  if (isLast) state[14] = ~word(state, 14);
  const mix = (sum: number, addend: number, target: number, bits: bigint, input = 0n) => {
    state[sum] = word(state, sum) + word(state, addend) + input;
    const mixed = word(state, target) ^ word(state, sum);
    state[target] = (mixed >> bits) | (mixed << (64n - bits));
  };
  for (const order of ROUNDS) {
    const input = (index: number) => block.readBigUInt64LE(8 * (order[index] ?? 0));
    STEPS.forEach(([a = 0, b = 0, c = 0, d = 0], step) => {
      mix(a, b, d, 32n, input(2 * step));
      mix(c, d, b, 24n);
      mix(a, b, d, 16n, input(2 * step + 1));
      mix(c, d, b, 63n);
    });
  }
  hash.set(hash.map((value, index) => value ^ word(state, index) ^ word(state, index + 8)));
}

function word(words: BigUint64Array, index: number): bigint {
  return words[index] ?? 0n;
}

function hexDigits(text: string): number[] {
  return [...text].map((digit) => Number.parseInt(digit, 16));
}
