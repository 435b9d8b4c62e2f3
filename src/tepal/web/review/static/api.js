// Requests to the server. An error has the HTTP `status`, or none if there was no response.

export const credentials = { surveyUuid: "", key: sessionStorage.getItem("key") ?? "" };

export async function sendRequest(path, body) {
  const url = new URL(`api/${path}`, location.href);
  if (credentials.key) url.searchParams.set("api-key", credentials.key);
  const headers = { "Tepal-Survey": credentials.surveyUuid, "Content-Type": "application/json" };
  let response, content;
  try {
    response = await fetch(url, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
    const isJson = response.headers.get("Content-Type") === "application/json";
    content = await (isJson ? response.json() : response.blob());
  } catch {
    throw new Error("The server is not running. Start tepal review again: your earlier decisions are saved.");
  }
  if (response.ok) return content;
  const message = content.detail ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}
