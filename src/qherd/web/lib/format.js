// Figures as people read them. Each gives null for null, since unknown is never 0.

const known = (format) => (value) => (value === null || value === undefined ? null : format(value));
const UNITS = [["d", 86_400], ["h", 3600], ["m", 60], ["s", 1]];

export const count = known((value) => String(value).replace(/\B(?=(\d{3})+$)/g, ","));
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const sentence = known((text) => text[0].toUpperCase() + text.slice(1).replace(/(?<![.?!])$/, "."));
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The two largest units, such as 3h 20m. */
export const duration = known((seconds) => {
  const whole = Math.max(Math.floor(seconds), 0);
  const index = UNITS.findIndex(([, length]) => whole >= length);
  if (index < 0 || index === UNITS.length - 1) return `${whole}s`;
  const [[large, length], [small, part]] = UNITS.slice(index);
  const rest = Math.floor((whole % length) / part);
  return `${Math.floor(whole / length)}${large}${rest ? ` ${rest}${small}` : ""}`;
});

export const size = known((bytes) => {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KB", "MB", "GB", "TB", "PB"][power]}`;
});

/** In the reader's time zone, in an order that no country misreads. */
export const moment = known((when) => {
  const date = new Date(when);
  const local = new Date(date - date.getTimezoneOffset() * 60_000);
  return local.toISOString().slice(0, 19).replace("T", " ");
});

export const secondsBetween = (first, last) => (new Date(last) - new Date(first)) / 1000;

export function outcome(job) {
  if (job.signal) return `signal ${job.signal}`;
  return job.exit_code ? `exit ${job.exit_code}` : null;
}
