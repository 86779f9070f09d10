// The states of jobs, work and clusters.

export const QUEUED = ["pending", "held"];
export const STARTED = ["running", "finishing", "suspended"];
export const ENDED = ["completed", "failed", "timeout", "cancelled", "gone", "refused"];

export const refOf = (job) => `${job.cluster}:${job.id}`;
/** A folded row has the array's own id. */
export const isFolded = (job) => Boolean(job.array_tasks) && job.id === job.parent;

/** A cluster is stale with no error until its first poll ends. */
export const stateOf = (cluster) => (cluster.status === "stale" && !cluster.error ? "connecting" : cluster.status);
export const troubleFirst = (clusters) => clusters.toSorted((a, b) => (a.status === "ok") - (b.status === "ok"));
export const localLast = (records, field) => records.toSorted((a, b) => (a[field] === "local") - (b[field] === "local"));
