// Numbers and requests as short text.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const clockFace = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

export const count = (value) => (value == null ? NONE : whole.format(value));
export const percent = (part, total = 1) => (total ? `${Math.round((100 * part) / total)}%` : NONE);
export const clock = (seconds) => clockFace.format(seconds * 1000);

export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** An estimate, with no more digits than it deserves. */
export const timeLeft = (ms) => `about ${ms < 120_000 ? `${Math.ceil(ms / 1000)} s` : duration(ms)} left`;

/** The server's messages begin in lower case, and have no full stop. */
export const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/[^.!?]$/, "$&.");

export function size(bytes) {
  if (bytes > 0 && bytes < 2 ** 20) return `${count(Math.ceil(bytes / 2 ** 10))} KiB`;
  if (bytes < 2 ** 30) return `${count(bytes / 2 ** 20)} MiB`;
  return `${Number((bytes / 2 ** 30).toFixed(1))} GiB`;
}

export const caller = ({ key, user, id }) => [key, user || id].filter(Boolean).join(" · ");
export const identity = ({ key, user, id, route }) => [key, user, id, route].filter(Boolean).join(" · ");

/** Unique among one model's requests, even if the model was unloaded in between. */
export const requestKey = (request) => `${request.job} ${request.arrived}`;
