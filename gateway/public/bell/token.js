// A token is `base64url(JSON [client, id, key, expiry]).signature`, after a dot if the JSON is compressed.

/** Whose it is, or null if that cannot be read. Only a compressed token gives a promise. */
function holderOf(token) {
  const holder = (json) => JSON.stringify(JSON.parse(json).slice(0, 3));
  try {
    const payload = atob(token.split(".").at(-2).replaceAll("-", "+").replaceAll("_", "/"));
    const bytes = Uint8Array.from(payload, (character) => character.charCodeAt(0));
    if (!token.startsWith(".")) return holder(new TextDecoder().decode(bytes));
    const json = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    return new Response(json).text().then(holder).catch(() => null);
  } catch {
    return null;
  }
}
