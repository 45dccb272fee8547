// Calling the server, for the dashboard and the viewer alike.
export const SILENT = 'The server does not answer.';
// Segmenting a long scan, or fetching it from a PACS, may take minutes. Nothing else should.
export const [QUICK, SLOW] = [20, 180];

export async function call(method, path, { query = {}, body, seconds = QUICK } = {}) {
  const giveUp = new AbortController();
  const timer = setTimeout(() => giveUp.abort(), 1000 * seconds);
  const asJson = body && !(body instanceof FormData);
  const content = asJson ? { headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(body) } : { body };
  let reply, text;
  try {
    reply = await fetch(`${path}?${new URLSearchParams(query)}`, { method, signal: giveUp.signal, ...content });
    text = await reply.text();
  } catch {
    throw new Error(SILENT);
  } finally {
    clearTimeout(timer);
  }
  const answer = reply.headers.get('Content-Type')?.includes('json') ? JSON.parse(text) : {};
  if (reply.ok) return answer;
  throw new Error(typeof answer.detail === 'string' ? answer.detail : `The server answered ${reply.status}.`);
}
